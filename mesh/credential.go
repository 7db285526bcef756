package mesh

// Credential is an identity on the broker. Package admin issues them.
type Credential struct {
	JWT   string `json:"jwt"`
	Seed  string `json:"seed"`
	Agent string `json:"agent"`
	Space string `json:"space"`
	// Roles are those whose requests the credential may take.
	Roles []string `json:"roles,omitempty"`
	// Posts, unless nil, is the only channels that it may post in.
	Posts []string `json:"posts"`
	// ChannelKey returns a private channel's key, or nil.
	ChannelKey func(channel string) []byte `json:"-"`
}
