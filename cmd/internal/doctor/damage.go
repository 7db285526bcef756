package doctor

import (
	"context"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/meshmail/meshmail/mesh/broker"
	"github.com/meshmail/meshmail/mesh/observe"
)

// damage reports what the home's broker has found wrong with its files, in any space.
func (d *doctor) damage(local broker.Local) {
	dismiss := "rm -r " + shellescape.Quote(local.DamagedDir()) + "    # once you have no use for the damaged files in it"
	incidents, err := local.Incidents()
	if err != nil {
		d.find(Problem, "storage", dismiss, "%v", err)
	}
	// A copy that was put back is one incident in every stream.
	incidents = slices.CompactFunc(incidents, func(a, b broker.Incident) bool {
		return !a.CopiedAt.IsZero() && a.CopiedAt.Equal(b.CopiedAt) && a.Account == b.Account
	})
	for _, i := range incidents {
		at, what := i.Time.Format(time.DateTime), strings.TrimSuffix("stream "+i.Stream+" of space "+i.Space, " of space ")
		if !i.CopiedAt.IsZero() {
			what = "space " + i.Space
		}
		switch causes := strings.Join(i.Causes, "; "); {
		case !i.Told:
			d.find(Problem, "storage", d.Meshmail+" down && "+d.Meshmail+" up", "%s UTC, %s: %s; its agents have not been told yet", at, what, causes)
		case i.Outcome != "":
			d.find(Problem, "storage", dismiss, "%s UTC, %s: %s; %s", at, what, causes, i.Outcome)
		default:
			d.find(Note, "storage", dismiss, "%s UTC, %s: %s; it was repaired, and nothing was lost", at, what, causes)
		}
	}
}

// streams finds the streams that the directory promises and the broker does not serve.
func (d *doctor) streams(ctx context.Context, o *observe.Observer) {
	served, listErr := o.Streams(ctx, "")
	promised, err := o.Directory.PromisedStreams(ctx)
	if listErr != nil || err != nil {
		return // reading the space fails too, and says why
	}
	for _, s := range served {
		promised = slices.DeleteFunc(promised, func(name string) bool { return name == s.Config.Name })
	}
	for _, stream := range promised {
		d.find(Problem, "storage", d.Meshmail+" down && "+d.Meshmail+" up    # where the broker runs", "the broker has not loaded stream %s; meshmail's own repairs it when it starts", stream)
	}
}
