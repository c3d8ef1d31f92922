package jpeg

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

// Package data compares whole images with Pillow's, through whichever twins this processor runs.
func TestTwinsAgree(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for n := 1; n < 300; n++ {
		var in, got, want [3][]byte
		for i := range in {
			in[i], got[i], want[i] = make([]byte, n+slack), make([]byte, 2*n+slack), make([]byte, 2*n+slack)
			for j := range in[i] {
				in[i][j] = byte(rng.Uint32())
			}
		}
		agree := func(loop string, n int) {
			if !slices.EqualFunc(got[:], want[:], func(a, b []byte) bool { return bytes.Equal(a[:n], b[:n]) }) {
				t.Fatalf("%s of %d: got %v, want %v", loop, n, got, want)
			}
		}
		toRGB(got[0], got[1], got[2], in[0], in[1], in[2], n)
		toRGBGo(want[0], want[1], want[2], in[0], in[1], in[2], n)
		agree("toRGB", n)
		got[1], got[2] = want[1], want[2]

		sums, sumsGo := make([]uint16, n+slack), make([]uint16, n+slack)
		blend(sums, in[0], in[1], n+2)
		blendGo(sumsGo, in[0], in[1], n+2)
		double(got[0], sums, n, 8, 7)
		doubleGo(want[0], sumsGo, n, 8, 7)
		agree("blend and double", 2*n)

		var (
			b     block
			steps [64]int32
		)
		for range n % 70 {
			at := rng.IntN(64)
			b[at], steps[at] = int16(rng.IntN(81)-40), 1+rng.Int32N(20)
		}
		inverse(got[0], 8, &b, &steps)
		inverseGo(want[0], 8, &b, &steps)
		agree("inverse", 64)
	}
}
