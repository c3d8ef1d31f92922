package dist

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/mpi/mpitest"
)

// unplugged makes rank 1 lose its network while both train on.
func unplugged(l *learner, r *Replica, _ func() error) error {
	expect.Must(l, l.g.Barrier(l.Context()))
	if l.g.timeout = 2 * time.Second; l.g.Rank() == 1 {
		expect.Must(l, mpitest.Unplug())
	}
	for {
		if err := l.step(r); err != nil {
			return err
		}
	}
}

func TestBetweenHosts(t *testing.T) {
	for _, f := range []fault{
		{"no fault", "", func(*learner, *Replica, func() error) error { return nil }},
		faults[0],
		faults[len(faults)-1],
		{"dropped link", "has waited 2s for a rank that is stalled or dead", unplugged},
	} {
		t.Run(strings.ReplaceAll(f.name, " ", "_"), func(t *testing.T) {
			if mpitest.InJob() {
				suffer(t, f)
			}
			hosts, path := mpitest.NewHosts(t), filepath.Join(t.TempDir(), "model.safetensors")
			output, err := hosts.Launch("SPOOL_TEST_FILE=" + path)
			if (err == nil) != (f.message == "") || !strings.Contains(output, f.message) {
				t.Fatalf("the job ended with %v, want %q:\n%s", err, f.message, output)
			}
			for deadline := time.Now().Add(30 * time.Second); hosts.Ranks() > 0; time.Sleep(100 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("a rank has outlived its job:\n%s", output)
				}
			}
			wantTwoSteps(t, path)
		})
	}
}
