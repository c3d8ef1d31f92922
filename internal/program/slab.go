package program

// A slab hands out zero values that lie in memory in the order in which they were taken. The
// passes go through them in that order, so a long program is fetched ahead as a short one is cached.
type slab[T any] struct {
	chunks [][]T
	begun  int // how many of them
	free   []T // of the last that was begun
}

func (s *slab[T]) take(n int) []T {
	for len(s.free) < n {
		if s.begun == len(s.chunks) {
			s.chunks = append(s.chunks, make([]T, max(n, 8<<min(s.begun, 9))))
		}
		s.free = s.chunks[s.begun]
		s.begun++
	}
	taken := s.free[:n:n]
	s.free = s.free[n:]
	return taken
}

// copyOf returns a copy of values in s.
func (s *slab[T]) copyOf(values ...T) []T {
	taken := s.take(len(values))
	copy(taken, values)
	return taken
}

// hold returns a copy of v in s.
func (s *slab[T]) hold(v T) *T { return &s.copyOf(v)[0] }

// rewind takes back all that was handed out.
func (s *slab[T]) rewind() {
	for i, chunk := range s.chunks[:s.begun] {
		if i == s.begun-1 {
			chunk = chunk[:len(chunk)-len(s.free)]
		}
		clear(chunk)
	}
	s.begun, s.free = 0, nil
}

// A stock is the memory of instructions and their operands.
type stock struct {
	instructionSlab slab[instruction]
	operandSlab     slab[operand]
}

// clone returns an instruction like in with operands of its own.
func (s *stock) clone(in *instruction) *instruction {
	twin := s.instructionSlab.hold(*in)
	twin.operands = s.operandSlab.copyOf(in.operands...)
	return twin
}

func (s *stock) rewind() {
	s.instructionSlab.rewind()
	s.operandSlab.rewind()
}
