package hub

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// newProgress returns a writer that shows how much of a file it has been given: as a
// bar on a terminal, and elsewhere as a line every ten seconds. Small files show nothing.
func newProgress(w io.Writer, name string, size int64) io.WriteCloser {
	if size < 1<<20 || w == nil {
		w = io.Discard
	}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return progressbar.NewOptions64(size, progressbar.OptionSetWriter(f), progressbar.OptionSetDescription(name),
			progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionSetWidth(20),
			progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(100*time.Millisecond))
	}
	return &logged{w: w, name: name, size: size}
}

type logged struct {
	w          io.Writer
	name       string
	done, size int64
	last       time.Time
}

func (l *logged) Write(p []byte) (int, error) {
	if l.done += int64(len(p)); time.Since(l.last) >= 10*time.Second || l.done == l.size {
		fmt.Fprintf(l.w, "downloading %s: %d%% of %.1f MB\n", l.name, 100*l.done/l.size, float64(l.size)/1e6)
		l.last = time.Now()
	}
	return len(p), nil
}

func (*logged) Close() error { return nil }
