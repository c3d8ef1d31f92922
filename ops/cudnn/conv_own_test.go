package cudnn

import (
	"testing"
	"time"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func TestDepthwise(t *testing.T) {
	uneven := kernel.Window{Stride: [3]int{2, 1}, Padding: [3]int{0, 3}, Dilation: [3]int{1, 2}}
	for i, c := range []convCase{
		{"3x3", []int{3, 40, 30, 17}, []int{40, 1, 3, 3}, window(1, 1, 1)},
		{"3x3 by 2", []int{2, 144, 28, 27}, []int{144, 1, 3, 3}, window(2, 1, 1)},
		{"5x5 by 2", []int{2, 24, 45, 14}, []int{24, 1, 5, 5}, window(2, 2, 1)},
		{"7x7", []int{2, 96, 31, 14}, []int{96, 1, 7, 7}, window(1, 3, 1)},
		{"odd channels", []int{2, 7, 9, 10}, []int{7, 1, 2, 4}, window(3, 1, 1)},
		{"dilated", []int{2, 16, 41, 19}, []int{16, 1, 3, 3}, window(1, 3, 3)},
		{"dilated beyond the image", []int{1, 8, 9, 7}, []int{8, 1, 3, 3}, window(1, 12, 12)},
		{"dilated and strided", []int{2, 8, 21, 18}, []int{8, 1, 3, 3}, window(2, 2, 2)},
		{"uneven", []int{2, 6, 12, 9}, []int{6, 1, 1, 3}, uneven},
		{"padding beyond the filter", []int{2, 4, 5, 6}, []int{4, 1, 2, 1}, window(2, 3, 1)},
		{"stride beyond the filter", []int{2, 4, 11, 12}, []int{4, 1, 1, 1}, window(2, 1, 1)},
		{"in bands", []int{2, 8, 20, 15}, []int{8, 1, 13, 13}, window(1, 6, 1)},
		{"in bands by 2", []int{1, 4, 24, 17}, []int{4, 1, 11, 11}, window(2, 4, 1)},
		{"two filters a channel", []int{2, 5, 8, 9}, []int{10, 1, 3, 3}, window(1, 1, 1)},
		{"signal", []int{9, 32, 70}, []int{32, 1, 31}, window(1, 15, 1)},
		{"short signal filter", []int{5, 520, 33}, []int{520, 1, 4}, window(2, 3, 1)},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dev := openGPU(t)
			c.checkEngines(t, dev, floatTypes[i%len(floatTypes)], 2, "")
			c.checkEngines(t, dev, tensor.BFloat16, 1, "")
		})
	}
}

var groupedCases = []convCase{
	{"of 4", []int{3, 128, 30, 17}, []int{128, 4, 3, 3}, window(1, 1, 1)},
	{"of 8 by 2", []int{2, 80, 28, 27}, []int{80, 8, 3, 3}, window(2, 1, 1)},
	{"of 8, an odd number", []int{5, 24, 6, 7}, []int{24, 8, 3, 3}, window(1, 1, 1)},
	{"of 16, many small images", []int{301, 64, 4, 5}, []int{64, 16, 3, 3}, window(1, 1, 1)},
	{"of 24", []int{2, 72, 70, 66}, []int{72, 24, 3, 3}, window(1, 1, 1)},
	{"of 32 by 2", []int{2, 96, 14, 14}, []int{96, 32, 3, 3}, window(2, 1, 1)},
	{"of 56", []int{2, 112, 9, 11}, []int{112, 56, 3, 3}, window(1, 1, 1)},
	{"from 2 to 6", []int{2, 16, 9, 8}, []int{48, 2, 5, 5}, window(1, 2, 1)},
	{"uneven", []int{2, 32, 12, 9}, []int{16, 16, 2, 3}, kernel.Window{Stride: [3]int{3, 1}, Padding: [3]int{0, 3}, Dilation: [3]int{2, 2}}},
	{"1x1", []int{2, 120, 8, 8}, []int{48, 40, 1, 1}, window(1, 0, 1)},
	{"signal", []int{3, 32, 700}, []int{32, 8, 7}, window(2, 3, 1)},
	{"one group", []int{2, 32, 19, 22}, []int{48, 32, 3, 3}, window(1, 1, 1)},
	{"stem", []int{2, 3, 45, 38}, []int{64, 3, 7, 7}, window(2, 3, 1)},
	{"grey", []int{3, 1, 28, 28}, []int{32, 1, 3, 3}, window(1, 1, 1)},
}

// hostOperand returns a tensor that has only a shape and strides.
func hostOperand(dtype tensor.DType, order layout.Order, shape ...int) *tensor.Tensor {
	return ghost(dtype, 0, shape, denseStrides(order, shape))
}

func groupedBuilds() (list []build) {
	info := &driver.Device{Arch: 90, Multiprocessors: 132, MaxShared: 227 << 10}
	for i, c := range groupedCases[:8] {
		engines := newConvProblem(dnn.Pass(i%3), c.operands(floatTypes[1+i%2], hostOperand)).grouped(info)
		list = append(list, buildOf[groupedArgs](groupedProgram{engines[i%len(engines)].groupedKernel, info.MaxShared}))
	}
	return list
}

var conv3x3Cases = []convCase{
	{"64", []int{5, 64, 32, 32}, []int{64, 64, 3, 3}, window(1, 1, 1)},
	{"groups of 56", []int{3, 168, 21, 39}, []int{168, 56, 3, 3}, window(1, 1, 1)},
	{"no padding", []int{2, 32, 11, 26}, []int{48, 32, 3, 3}, window(1, 0, 1)},
	{"wide padding", []int{2, 80, 3, 2}, []int{128, 40, 3, 3}, kernel.Window{Stride: [3]int{1, 1}, Padding: [3]int{3, 2}, Dilation: [3]int{1, 1}}},
}

func conv3x3Builds() (list []build) {
	for i := range 6 {
		list = append(list, buildOf[conv3x3Args](newConvProblem(dnn.Pass(i%3), conv3x3Cases[i/3].operands(floatTypes[1+i%2], hostOperand)).conv3x3()[0].conv3x3Kernel))
	}
	return list
}

func TestConv3x3(t *testing.T) {
	for i, c := range conv3x3Cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dev, dtype := openGPU(t, WithTuning(time.Second)), floatTypes[1+i%2]
			if !dev.b.hasWarpgroups() {
				t.Skip("the kernel is for compute capability 9.0")
			}
			c.checkEngines(t, dev, dtype, 1, "conv3x3")
			shrink(dev)
			c.checkEngines(t, dev, dtype, 1, "conv3x3")
		})
	}
}

// shrink leaves dev one multiprocessor, so that each block gets several tiles.
func shrink(dev *Device) {
	small := *dev.b.info
	small.Multiprocessors, dev.b.info = 1, &small
}

func TestGroupedConv(t *testing.T) {
	for i, c := range groupedCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dev, dtype := openGPU(t, WithTuning(time.Second)), floatTypes[1+i%2]
			if dev.Capability() < 80 {
				t.Skip("the kernels need Ampere's tensor cores")
			}
			c.checkEngines(t, dev, dtype, 1, "grouped")
			shrink(dev)
			c.checkEngines(t, dev, dtype, 3, "grouped")
		})
	}
}
