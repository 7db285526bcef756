package mesh

// Credential is an identity on the broker. Package admin issues them.
type Credential struct {
	JWT, Seed    string
	Agent, Space string
	// Roles are those whose requests the credential may take.
	Roles []string
}
