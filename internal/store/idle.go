package store

import (
	"slices"
	"sort"
)

// idleBlocks is a set of blocks, sorted by size and then by place. It is kept in
// short runs, so that a change costs little however many fragments there are.
type idleBlocks struct {
	runs [][]*block // none is empty, unless it is the only one
}

const longestRun = 512

// A rank is a block's place in that order.
type rank struct{ size, serial, offset int }

func (b *block) rank() rank { return rank{b.size, b.segment.serial, b.offset} }

func (b *block) before(r rank) bool {
	switch {
	case b.size != r.size:
		return b.size < r.size
	case b.segment.serial != r.serial:
		return b.segment.serial < r.serial
	}
	return b.offset < r.offset
}

// search returns the place of the first block that is not before r, or else the end of the last run.
// Every tensor costs several of these, and sort.Search is inlined where slices.BinarySearchFunc is not.
func (s *idleBlocks) search(r rank) (run, i int) {
	if s.runs == nil {
		s.runs = make([][]*block, 1)
	}
	run = sort.Search(len(s.runs)-1, func(run int) bool { return !s.runs[run][len(s.runs[run])-1].before(r) })
	blocks := s.runs[run]
	return run, sort.Search(len(blocks), func(i int) bool { return !blocks[i].before(r) })
}

// bestFit returns the smallest block of at least size bytes, or nil.
func (s *idleBlocks) bestFit(size int) *block {
	run, i := s.search(rank{size: size})
	if i == len(s.runs[run]) {
		return nil
	}
	return s.runs[run][i]
}

func (s *idleBlocks) add(b *block) {
	run, i := s.search(b.rank())
	r := slices.Insert(s.runs[run], i, b)
	if len(r) > longestRun {
		s.runs = slices.Insert(s.runs, run+1, slices.Clone(r[longestRun/2:]))
		r = slices.Delete(r, longestRun/2, len(r))
	}
	s.runs[run] = r
}

func (s *idleBlocks) remove(b *block) {
	run, i := s.search(b.rank())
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
