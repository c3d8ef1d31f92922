package cudnn

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"testing"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A build is a program, and the size of the Go struct that mirrors its argument.
type build struct {
	program
	argument uintptr
}

func buildOf[A any](k interface{ program() program }) build {
	return build{k.program(), unsafe.Sizeof(*new(A))}
}

// builds lists specialisations that between them take every branch of every file.
func builds() (list []build) {
	add := func(b build) { list = append(list, b) }
	add(build{program{file: "delay.cu", entry: "delay"}, 8})
	add(buildOf[packArguments](packKernel{packing{2, 3, 16, 4}, "pack_images", tensor.BFloat16}))
	add(buildOf[linesArgs](typedKernel{file: "lines.cu", entry: "copy_lines"}))
	add(buildOf[gradientArgs](typedKernel{file: "gradients.cu", entry: "sum_squares"}))
	add(buildOf[castArgs](typedKernel{"casts.cu", "narrow_all", tensor.BFloat16}))
	add(buildOf[castArgs](typedKernel{"casts.cu", "widen_all", tensor.Float16}))
	add(buildOf[mapArgs](mapKernel{kernel.Where, tensor.Float64, tensor.Float64, tensor.Bool, 3, 0}))
	for op := range kernel.NumMapOps {
		for _, dtype := range []tensor.DType{floatTypes[int(op)%len(floatTypes)], allTypes[op%3]} {
			if k, ok := mapKernelFor(op, dtype); ok {
				k.width = []width{k.width, 1, 0, k.width, k.width}[op%5]
				add(buildOf[mapArgs](k))
			}
		}
	}
	for i, dtype := range allTypes {
		add(buildOf[indexArgs](indexKernel{"gather", dtype, widthOf(dtype)}))
		add(buildOf[reduceArgs](reduceKernel{kernel.Largest, dtype, dtype, widthOf(dtype), i%2 == 0}))
		add(buildOf[reduceArgs](reduceKernel{kernel.ArgMin, dtype, tensor.Int64, 1, i%2 == 1}))
	}
	add(buildOf[topKArgs](typedKernel{"topk.cu", "top_k", tensor.Int64}))
	for i, dtype := range floatTypes {
		w, odd := widthOf(dtype), i%2 == 1
		add(buildOf[reduceArgs](reduceKernel{kernel.Sum, dtype, kernel.Wide(dtype), w, odd}))
		add(buildOf[softmaxArgs](rowKernel{"softmax", dtype, 1, odd}))
		add(buildOf[lossArgs](rowKernel{"cross_entropy", dtype, w, false}))
		add(buildOf[topKArgs](typedKernel{"topk.cu", "top_k", dtype}))
		add(buildOf[randomArgs](typedKernel{"random.cu", "dropout", dtype}))
		add(buildOf[trackArgs](typedKernel{"batchnorm_track.cu", "batchnorm_track", dtype}))
		add(buildOf[gateArgs](typedKernel{"batchnorm_gate.cu", "gate", dtype}))
		add(buildOf[filterArgs](typedKernel{"depthwise_filter.cu", "spread_filter", dtype}))
		depthwise := depthwiseKernel{entry: "depthwise", dtype: dtype, width: 2, size: [2]int{2, 3}, up: [2]int{1 + i%2, 1}, down: [2]int{1, 2}, strip: 2, banded: i > 1}
		add(buildOf[depthwiseArgs](depthwise))
		depthwise.entry = "depthwise_weight"
		add(buildOf[depthwiseWeightArgs](depthwise))
		add(buildOf[indexArgs](indexKernel{"scatter_add", dtype, 4}))
		add(buildOf[resizeArgs](resizeKernel{"resize", dtype, w, 1 + i%3, odd, i < 2}))
		add(buildOf[rowNormArgs](rowNormKernel{"row_norm", dtype, kernel.Wide(dtype), 2, 8 << (2 * i), 3, odd}))
		add(buildOf[groupNormArgs](groupNormKernel{"group_moments", dtype, kernel.Wide(dtype), 2, odd}))
		add(buildOf[normSumsArgs](typedKernel{"norm_sums.cu", "norm_sums", kernel.Wide(dtype)}))
		add(buildOf[updateArgs](updateKernel{kernel.Wide(dtype), kernel.Method(i)}))
		add(buildOf[poolArgs](poolKernel{
			entry: "pool", dtype: dtype, width: w, place: allTypes[1-i/2], max: odd, adaptive: i >= 2, long: i == 3,
			window: [3][4]int{{1, 1, 0, 1}, {3, 2, 1, 1}, {3, 2, 1, 1}},
		}))
		for _, k := range []normKernel{
			{normFormula: normFormula{act: relu, residual: true, mask: true, second: true}, width: w, lanes: 32, relay: true},
			{normFormula: normFormula{act: noActivation, curve: someCurve(dtype)}, width: w, lanes: 8, bands: odd, addend: odd},
			{normFormula: normFormula{act: []activation{noActivation, rectifier}[i%2]}, width: 1, lanes: 1, planar: i < 2, addend: i == 0},
		} {
			k.dtype, k.unroll, k.entry = dtype, 4, "batchnorm_forward"
			add(buildOf[normForwardArgs](k))
			k.entry = "batchnorm_backward"
			add(buildOf[normBackwardArgs](k))
		}
	}
	return slices.Concat(list, attentionBuilds(), recurrentBuilds(), productNormBuilds(), groupedBuilds(), conv3x3Builds())
}

func someCurve(dtype tensor.DType) string {
	return curveSource(kernel.Curve{{Op: kernel.Copy, Args: []int{0}, DType: dtype}, {Op: kernel.SiLUGrad, Args: []int{1, 2}}})
}

// This needs NVRTC, but no card.
func TestKernelsCompile(t *testing.T) {
	if err := nvrtc.Library.Load(); err != nil {
		if os.Getenv("SPOOL_CUDA_INCLUDE") == "" {
			t.Skip(err)
		}
		t.Fatal(err)
	}
	list := builds()
	files, _ := fs.Glob(kernelFiles, "kernels/*.cu")
	for _, file := range files {
		if !slices.ContainsFunc(list, func(b build) bool { return b.file == path.Base(file) }) {
			t.Errorf("nothing compiles %s", file)
		}
	}
	archs := []int{90, 75, 86, 80}
	for i, b := range list {
		for j, arch := range archs {
			// CI compiles everything for every card; elsewhere they take turns.
			due := j == i%len(archs) || os.Getenv("SPOOL_CUDA_INCLUDE") != ""
			if b.entry == "conv3x3" {
				due = arch == 90
			}
			if due {
				t.Run(fmt.Sprint(b.entry, "/sm_", arch), func(t *testing.T) {
					t.Parallel()
					b.compile(t, arch)
				})
			}
		}
	}
}

func (b build) compile(t *testing.T, arch int) {
	source := b.source(arch)
	source.Text += fmt.Sprintf(`
		template <class A> __device__ char (&argument_of(void (*)(A)))[sizeof(A)];
		static_assert(sizeof argument_of(%s) == %d, "the Go struct has another size");`, b.entry, b.argument)
	if binary, err := nvrtc.Compile(source); err != nil {
		t.Errorf("%s: %v", b.defines, err)
	} else if binary.Log != "" {
		t.Errorf("%s: %s", b.defines, binary.Log)
	}
}
