package store

import (
	"cmp"
	"slices"
)

// idleBlocks is a set of blocks, sorted by size and then by place. It is kept in
// short runs, so that a change costs little however many fragments there are.
type idleBlocks struct {
	runs [][]*block // none is empty, unless it is the only one
}

const longestRun = 512

func byFit(a, b *block) int {
	if a.size != b.size {
		return cmp.Compare(a.size, b.size)
	}
	return cmp.Or(cmp.Compare(a.segment.serial, b.segment.serial), cmp.Compare(a.offset, b.offset))
}

// search returns the place of the first block that compare does not put before
// target, or else the end of the last run.
func search[T any](s *idleBlocks, target T, compare func(*block, T) int) (run, i int) {
	if s.runs == nil {
		s.runs = make([][]*block, 1)
	}
	run, _ = slices.BinarySearchFunc(s.runs[:len(s.runs)-1], target, func(r []*block, target T) int { return compare(r[len(r)-1], target) })
	i, _ = slices.BinarySearchFunc(s.runs[run], target, compare)
	return run, i
}

// bestFit returns the smallest block of at least size bytes, or nil.
func (s *idleBlocks) bestFit(size int) *block {
	run, i := search(s, size, func(b *block, size int) int { return cmp.Compare(b.size, size) })
	if i == len(s.runs[run]) {
		return nil
	}
	return s.runs[run][i]
}

func (s *idleBlocks) add(b *block) {
	run, i := search(s, b, byFit)
	r := slices.Insert(s.runs[run], i, b)
	if len(r) > longestRun {
		s.runs = slices.Insert(s.runs, run+1, slices.Clone(r[longestRun/2:]))
		r = slices.Delete(r, longestRun/2, len(r))
	}
	s.runs[run] = r
}

func (s *idleBlocks) remove(b *block) {
	run, i := search(s, b, byFit)
	if s.runs[run] = slices.Delete(s.runs[run], i, i+1); len(s.runs[run]) == 0 && len(s.runs) > 1 {
		s.runs = slices.Delete(s.runs, run, run+1)
	}
}

// segments returns the blocks that are whole segments, smallest first.
func (s *idleBlocks) segments() (whole []*block) {
	for _, run := range s.runs {
		for _, b := range run {
			if b.size == b.segment.Size {
				whole = append(whole, b)
			}
		}
	}
	return whole
}
