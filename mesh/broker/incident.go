package broker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/mesh/internal/recovery"
)

const (
	damagedDir       = "damaged"
	incidentsFile    = "incidents.json"
	incidentsVersion = 1
)

// Incident is damage that the broker found in one stream, and what came of it.
type Incident struct {
	Time    time.Time `json:"time"`
	Account string    `json:"account"`
	// Space is empty until the incident is Told, and on a cluster's node.
	Space  string   `json:"space,omitempty"`
	Causes []string `json:"causes"`
	recovery.Damage
	// Told says that the agents have been told. Outcome says what was lost, and is empty if nothing was.
	Told    bool   `json:"told"`
	Outcome string `json:"outcome,omitempty"`
}

type incidentList struct {
	Version   int        `json:"version"`
	Incidents []Incident `json:"incidents"`
}

// DamagedDir holds the incidents and the damaged files, until a person removes it.
func (l Local) DamagedDir() string { return l.path(damagedDir) }

func (l Local) asideDir(at time.Time, key string) string {
	return filepath.Join(l.DamagedDir(), at.UTC().Format("20060102T150405.000Z"), key)
}

// Incidents returns the damage that the broker has found, oldest first.
func (l Local) Incidents() ([]Incident, error) {
	path := filepath.Join(l.DamagedDir(), incidentsFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, unlessMissing(err)
	}
	var list incidentList
	if json.Unmarshal(data, &list) != nil || list.Version != incidentsVersion {
		return nil, fmt.Errorf("%s is damaged, or from a newer meshmail", path)
	}
	return list.Incidents, nil
}

func (l Local) saveIncidents(incidents []Incident) error {
	path := filepath.Join(l.DamagedDir(), incidentsFile)
	if len(incidents) == 0 {
		err := unlessMissing(os.Remove(path))
		_ = os.Remove(l.DamagedDir()) // unless it holds files
		return err
	}
	data, _ := json.MarshalIndent(incidentList{incidentsVersion, incidents}, "", " ")
	return cmp.Or(os.MkdirAll(l.DamagedDir(), 0o700), renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(l.DamagedDir())))
}
