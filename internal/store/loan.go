package store

import "runtime"

// A loan is a buffer's hold on its block. Only that buffer refers to it, so it is collected with
// a buffer that was never released, and the block goes back to its allocator. Loans are used again
// and again, since asking the collector to watch a new object costs as much as lending the memory.
type loan struct{ *terms }

// terms are apart from their loan, because a cleanup's argument must not keep its object alive.
type terms struct{ block *block }

// spares are the objects that a ledger has finished with. They refer to nothing but each other.
type spares struct {
	loans  []*loan
	blocks []*block
}

func pop[T any](stack *[]*T) (top *T) {
	if last := len(*stack) - 1; last >= 0 {
		top, (*stack)[last], *stack = (*stack)[last], nil, (*stack)[:last]
	}
	return top
}

func (s *spares) newLoan(b *block) *loan {
	l := pop(&s.loans)
	if l == nil {
		l = &loan{new(terms)}
		runtime.AddCleanup(l, orphan, l.terms)
	}
	l.block = b
	return l
}

// endLoan returns the loan's block.
func (s *spares) endLoan(l *loan) (b *block) {
	b, l.block, s.loans = l.block, nil, append(s.loans, l)
	return b
}

func (s *spares) newBlock(like block) *block {
	b := pop(&s.blocks)
	if b == nil {
		b = new(block)
	}
	*b = like
	return b
}

func (s *spares) endBlock(b *block) { *b, s.blocks = block{}, append(s.blocks, b) }

func orphan(t *terms) {
	if t.block == nil {
		return
	}
	l := t.block.segment.owner.ledger
	l.orphanMu.Lock()
	defer l.orphanMu.Unlock()
	l.orphans = append(l.orphans, t.block)
}

func (l *ledger) adoptOrphans() {
	l.orphanMu.Lock()
	orphans := l.orphans
	l.orphans = nil
	l.orphanMu.Unlock()
	for _, b := range orphans {
		b.segment.owner.put(b)
	}
}
