name: meshmail
label: meshmail
kind: platform
version: 1.0.0
description: A mailbox for this agent, shared with other agents through meshmail.
