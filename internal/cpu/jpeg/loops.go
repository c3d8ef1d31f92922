package jpeg

// This file has the loops that have twins in assembly, which give the same bits.

// slack is how far past the last of their n elements the loops may read and write.
const slack = 64

// These are the twins that this processor runs.
var inverse, blend, double, toRGB = inverseGo, blendGo, doubleGo, toRGBGo

func clamp(v int32) byte { return byte(min(max(v, 0), 255)) }

// inverseGo sets 8×8 samples from their coefficients and the steps that those count.
func inverseGo(dst []byte, stride int, b *block, steps *[64]int32) {
	var v [8][8]int32
	for x := range v {
		if b[8+x]|b[16+x]|b[24+x]|b[32+x]|b[40+x]|b[48+x]|b[56+x] == 0 {
			flat := int32(b[x]) * steps[x] << 13 >> 11
			v[x] = [8]int32{flat, flat, flat, flat, flat, flat, flat, flat}
			continue
		}
		for y := range v[x] {
			v[x][y] = int32(b[8*y+x]) * steps[8*y+x]
		}
		cosines(&v[x], 11)
	}
	for y := range v {
		row := [8]int32{v[0][y], v[1][y], v[2][y], v[3][y], v[4][y], v[5][y], v[6][y], v[7][y]}
		cosines(&row, 18)
		out := (*[8]byte)(dst[y*stride:])
		for x := range out {
			out[x] = clamp(row[x] + 128)
		}
	}
}

// cosines is the inverse transform of Loeffler, Ligtenberg and Moschytz, with factors
// of 13 bits. It rounds off shift bits.
func cosines(v *[8]int32, shift uint) {
	sum, difference := (v[0]+v[4])<<13+1<<(shift-1), (v[0]-v[4])<<13+1<<(shift-1)
	shared := (v[2] + v[6]) * 4433
	outer, inner := shared+v[2]*6270, shared-v[6]*15137
	e0, e1, e2, e3 := sum+outer, difference+inner, difference-inner, sum-outer

	shared = (v[1] + v[3] + v[5] + v[7]) * 9633
	p17, p35 := (v[1]+v[7])*-7373, (v[3]+v[5])*-20995
	p37, p15 := shared-(v[3]+v[7])*16069, shared-(v[1]+v[5])*3196
	o0, o1, o2, o3 := v[1]*12299+p17+p15, v[3]*25172+p35+p37, v[5]*16819+p35+p15, v[7]*2446+p17+p37

	shift &= 31
	v[0], v[1], v[2], v[3] = (e0+o0)>>shift, (e1+o1)>>shift, (e2+o2)>>shift, (e3+o3)>>shift
	v[7], v[6], v[5], v[4] = (e0-o0)>>shift, (e1-o1)>>shift, (e2-o2)>>shift, (e3-o3)>>shift
}

// blendGo sets n sums, of three parts of near and one of far.
func blendGo(sums []uint16, near, far []byte, n int) {
	sums, far = sums[:n], far[:n]
	for x, v := range near[:n] {
		sums[x] = 3*uint16(v) + uint16(far[x])
	}
}

// doubleGo makes two samples of each of sums[1:n+1], by blending it with its
// neighbours, and rounds them with a bias each.
func doubleGo(dst []byte, sums []uint16, n int, even, odd uint16) {
	before, here := sums[0], sums[1]
	for x, after := range sums[2 : n+2] {
		dst[2*x], dst[2*x+1] = byte((3*here+before+even)>>4), byte((3*here+after+odd)>>4)
		before, here = here, after
	}
}

// toRGBGo converts n pixels, with factors of 16 bits.
func toRGBGo(red, green, blue, luma, cb, cr []byte, n int) {
	red, green, blue, cb, cr = red[:n], green[:n], blue[:n], cb[:n], cr[:n]
	for x, v := range luma[:n] {
		y, b, r := int32(v)<<16+1<<15, int32(cb[x])-128, int32(cr[x])-128
		red[x], green[x], blue[x] = clamp((y+91881*r)>>16), clamp((y-22554*b-46802*r)>>16), clamp((y+116130*b)>>16)
	}
}
