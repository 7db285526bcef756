package artifact_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestFullQuotaRefusesAndKeepsWhatIsThere(t *testing.T) {
	m := mt.New(t)
	car, err := sidecar.OpenWithoutName(t.Context(), sidecar.Config{Home: m.Home, Space: mt.Space, Agent: "alice", Program: mt.Binary(t)})
	mt.Must(t, err)
	defer car.Close()
	store, text := car.Artifacts, strings.Repeat("x", 600_000)
	store.Quota = 1 << 20
	kept, err := store.Put(t.Context(), "a", strings.NewReader(text))
	mt.Must(t, err)
	if _, err := store.Put(t.Context(), "b", strings.NewReader(text)); !errors.Is(err, message.Full) {
		t.Fatalf("past the quota: %v", err)
	}
	_, err = store.Put(t.Context(), "c", strings.NewReader(text[:400_000])) // the refused put left nothing
	mt.Must(t, err)
	got, err := store.Text(t.Context(), kept.ID, len(text))
	mt.Must(t, err)
	mt.Equal(t, []string{got}, []string{text})
}
