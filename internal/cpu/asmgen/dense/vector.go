package main

// streams is the number of lines of a matrix that are read side by side, as in package dense.
const streams = 4

var streamParams = signature{"out []T", "x []T", "w []T", "stride int", "vectors int"}

// Registers 0 to 3 walk the lines of w.
const (
	streamOut gpr = streams + iota
	streamX
	streamLeft
)

func beginStreams(m machine, name string) {
	m.begin(name, streamParams)
	m.arg(0, "w_base")
	m.arg(streamLeft, "stride")
	for s := gpr(1); s < streams; s++ {
		m.point(s, indexed(s-1, streamLeft, 0))
	}
	m.arg(streamOut, "out_base")
	m.arg(streamX, "x_base")
	m.arg(streamLeft, "vectors")
}

// eachStream hands use the next vector of each line.
func eachStream(m machine, use func(s, w vec)) {
	for s := range vec(streams) {
		m.load(streams+1+s, at(gpr(s), 0))
		m.addInt(gpr(s), m.shape().bytes)
		use(s, streams+1+s)
	}
}

// writeDots writes the kernel that dense.plainDots documents.
func writeDots(m machine, name string) {
	const x = streams
	beginStreams(m, name)
	for s := range vec(streams) {
		m.zero(s)
	}
	repeat(m, "vector", streamLeft, func() {
		m.load(x, at(streamX, 0))
		m.addInt(streamX, m.shape().bytes)
		eachStream(m, func(sum, w vec) { m.mulAdd(sum, x, w) })
	})
	for s := range streams {
		m.storeSum(at(streamOut, s*m.shape().size), vec(s), x)
	}
	m.end()
}

// writeBlend writes the kernel that dense.plainBlend documents.
func writeBlend(m machine, name string) {
	const sum = streams
	beginStreams(m, name)
	for s := range streams {
		m.broadcast(vec(s), at(streamX, s*m.shape().size))
	}
	repeat(m, "vector", streamLeft, func() {
		m.load(sum, at(streamOut, 0))
		eachStream(m, func(x, w vec) { m.mulAdd(sum, x, w) })
		m.store(at(streamOut, 0), sum)
		m.addInt(streamOut, m.shape().bytes)
	})
	m.end()
}
