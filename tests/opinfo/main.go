// Opinfo runs PyTorch's operator samples, as dump.py wrote them, through Spool's
// tape, and fails if any result is wrong. README.md describes it.
//
//	go run ./tests/opinfo [-device cpu] [-only NAME,...] [-v] DIR
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

type (
	Tape   = autograd.Tape
	Tensor = tensor.Tensor
)

func main() {
	device := flag.String("device", "cpu", "where to run")
	only := flag.String("only", "", "the entries to run, separated by commas, in place of all")
	verbose := flag.Bool("v", false, "show the smallest example of each verdict that is not a pass")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() != 1 {
		log.Fatal("usage: opinfo [-device cpu] [-only NAME,...] [-v] DIR")
	}
	if err := run(*device, flag.Arg(0), *only, *verbose); err != nil {
		log.Fatal(err)
	}
}

func run(device, dir, only string, verbose bool) error {
	paths, err := listEntries(dir)
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(paths))
	if only != "" {
		names = slices.Compact(slices.Sorted(strings.SplitSeq(only, ",")))
	}
	var offered, missing []string
	rows := table()
	for _, name := range names {
		switch _, ok := rows[name]; {
		case paths[name] == "":
			return fmt.Errorf("%s has no entry %q", dir, name)
		case ok:
			offered = append(offered, name)
		default:
			missing = append(missing, name)
		}
	}

	// Each worker has a device of its own, since a GPU reports a bad index to whoever reads next.
	tallies, next := make([]tally, len(offered)), new(atomic.Int64)
	errs := make([]error, runtime.GOMAXPROCS(0))
	var workers sync.WaitGroup
	for w := range errs {
		workers.Go(func() {
			var dev tensor.Device
			if dev, errs[w] = spool.Open(device); errs[w] != nil {
				return
			}
			defer dev.Close()
			for i := int(next.Add(1)) - 1; i < len(offered) && errs[w] == nil; i = int(next.Add(1)) - 1 {
				errs[w] = tallies[i].run(dev, rows[offered[i]], paths[offered[i]])
			}
		})
	}
	workers.Wait()
	if err := cmp.Or(errs...); err != nil {
		return err
	}

	var total counts
	for i, entry := range tallies {
		entry.print(offered[i], verbose)
		for v, n := range entry.counts {
			total[v] += n
		}
	}
	fmt.Printf("no row (%d): %s\n", len(missing), strings.Join(missing, " "))
	total.print(len(names), len(offered))
	return total.judge(len(offered), only == "")
}

// A tally counts one entry's verdicts, and keeps the smallest example of each.
type tally struct {
	counts   counts
	examples [verdicts]struct {
		size int
		text string
	}
}

// run checks the samples in an entry's file.
func (t *tally) run(dev tensor.Device, r row, path string) error {
	samples, err := readSamples(path)
	for i, s := range samples {
		first := check(dev, r, s)
		t.add(i, s, first)
		if s.Second != nil && first.verdict != notExpressible {
			t.add(i, s, checkSecond(dev, r, s))
		}
	}
	return err
}

func (t *tally) add(index int, s *sample, o outcome) {
	t.counts[o.verdict]++
	if e := &t.examples[o.verdict]; o.detail != "" && (e.text == "" || s.size() < e.size) {
		e.size, e.text = s.size(), fmt.Sprintf("#%d %v: %s", index, s, o.detail)
	}
}

// print writes a line if any sample did not pass.
func (t *tally) print(name string, verbose bool) {
	var parts, examples []string
	for v := range verdicts {
		if t.counts[v] == 0 {
			continue
		}
		parts = append(parts, fmt.Sprintf("%d %v", t.counts[v], v))
		if v != pass && v != secondPass {
			examples = append(examples, fmt.Sprintf("    %v: %s", v, t.examples[v].text))
		}
	}
	if len(examples) == 0 {
		return
	}
	fmt.Printf("%s: %s\n", name, strings.Join(parts, ", "))
	if verbose {
		fmt.Println(strings.Join(examples, "\n"))
	}
}

// counts holds the number of samples with each verdict.
type counts [verdicts]int

// print writes the last line, in JSON. Its samples are those of the offered entries.
func (n *counts) print(entries, offered int) {
	fmt.Printf(`{"entries":%d,"offered":%d,"samples":%d`, entries, offered, sum(n[:secondPass]))
	for v := range verdicts {
		fmt.Printf(",%q:%d", v, n[v])
	}
	fmt.Println("}")
}

// What a run of all entries must reach, so that refusals cannot take the place of passes unseen.
const (
	leastOffered = 420
	leastPassing = 45_000
	mostAbsent   = 0.02 // of the second derivatives
)

// judge returns what is amiss with a run, which may be of all entries.
func (n *counts) judge(offered int, all bool) error {
	switch wrong := n[wrongValue] + n[wrongGradient] + n[panicked] + n[secondWrong]; {
	case wrong > 0:
		return fmt.Errorf("%d results are wrong or panic: -v shows examples", wrong)
	case !all:
	case offered < leastOffered || n[pass] < leastPassing:
		return fmt.Errorf("%d entries have a row and %d samples pass, want %d and %d", offered, n[pass], leastOffered, leastPassing)
	case float64(n[secondAbsent]) > mostAbsent*float64(sum(n[secondPass:])):
		return fmt.Errorf("%d second derivatives are absent, want at most %g%%", n[secondAbsent], 100*mostAbsent)
	}
	return nil
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}
