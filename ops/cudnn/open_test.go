package cudnn

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// needLibrary loads a library for a test that needs no card.
func needLibrary(t testing.TB, lib *dl.Library) {
	t.Helper()
	if os.Getenv(dl.PathVariable) == "" && os.Getenv("SPOOL_DEVICE") == "" {
		t.Skipf("needs %s: name its folder in %s", lib.Name, dl.PathVariable)
	}
	expect.OK(t, lib.Load())
}

// attempt returns the failure of the kernels that f runs.
func attempt(f func()) (err error) {
	defer kernel.Catch(&err)
	f()
	return nil
}

func wantError(t *testing.T, err, cause error, words string) {
	t.Helper()
	if !errors.Is(err, cause) || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %v; want %q, with the words %q", err, cause, words)
	}
}

// countCalls returns how often f calls each library function.
func countCalls(f func()) map[string]int {
	counts := map[string]int{}
	for _, c := range dl.Record(f) {
		counts[c.Name]++
	}
	return counts
}

// inOwnProcess runs the test again in a child process, and reports whether this is the child.
func inOwnProcess(t *testing.T, env ...string) bool {
	t.Helper()
	if os.Getenv("SPOOL_TEST_CHILD") == t.Name() {
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(append(os.Environ(), env...), "SPOOL_TEST_CHILD="+t.Name())
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
	return false
}

func TestOpenRefusesBadOptions(t *testing.T) {
	_, err := Open(0, WithEngine("fastest"))
	wantError(t, err, tensor.ErrInvalid, `unknown engine "fastest"`)
	_, err = Open(0, WithTuning(-time.Second))
	wantError(t, err, tensor.ErrInvalid, "-1s")
}

func TestOpenWithoutACard(t *testing.T) {
	if !dl.Supported || inOwnProcess(t, "CUDA_VISIBLE_DEVICES=") {
		_, err := Open(0)
		wantError(t, err, ErrNoDevice, "no NVIDIA GPU")
	}
}

func TestOpenNamesTheCards(t *testing.T) {
	dev := openGPU(t)
	t.Log(dev, dev.Description())
	_, err := Open(99)
	wantError(t, err, tensor.ErrInvalid, "there is no cuda:99")
}

func TestCloseFreesEverything(t *testing.T) {
	openGPU(t)
	counts := countCalls(func() {
		for range 100 {
			dev, err := Open(0)
			expect.OK(t, err)
			b := newBench(dev)
			b.random(tensor.Float32, layout.RowMajor, 1<<14) // large enough for the upload stream
			x := b.random(tensor.Float32, layout.ChannelsLast(4), 2, 8, 4, 4)
			step := func(on kernel.Backend) {
				on.Conv(&kernel.Conv{Y: b.like(x).Strided(0, []int{2, 2, 1, 1}, []int{2, 1, 2, 2}), X: x, W: x, Groups: 1, Window: window(1, 0, 1)})
			}
			step(dev.b)
			dev.b.Capture(step).Launch()
			dev.b.Now()
			expect.OK(t, dev.Close())
			expect.OK(t, dev.Close())
			wantError(t, attempt(func() { tensor.ToSlice[float32](x) }), tensor.ErrClosed, "closed")
			wantError(t, dev.Synchronize(), tensor.ErrClosed, "closed")
			b.release()
		}
	})
	for made, freed := range map[string]string{
		"cuMemAlloc_v2": "cuMemFree_v2", "cuMemHostAlloc": "cuMemFreeHost", "cuModuleLoadData": "cuModuleUnload",
		"cuStreamCreate": "cuStreamDestroy_v2", "cuEventCreate": "cuEventDestroy_v2", "cuGraphInstantiateWithFlags": "cuGraphExecDestroy",
		"cudnnCreate": "cudnnDestroy", "cublasLtCreate": "cublasLtDestroy", "cuCtxPushCurrent_v2": "cuCtxPopCurrent_v2",
		"cudnnBackendCreateDescriptor": "cudnnBackendDestroyDescriptor",
	} {
		if counts[made] < 100 || counts[made] != counts[freed] {
			t.Errorf("%d calls of %s, and %d of %s", counts[made], made, counts[freed], freed)
		}
	}
}

func TestOutOfMemoryIsRecoverable(t *testing.T) {
	dev := openGPU(t)
	err := attempt(func() { dev.b.scratch(int(dev.b.info.Memory) + 1) })
	wantError(t, err, tensor.ErrOutOfMemory, "cuda:0 cannot allocate")
	agree(t, dev, "afterwards", convCases[0].scenario(tensor.Float32))
}

// TestExhaustion fills the card, so it runs only when asked to.
func TestExhaustion(t *testing.T) {
	if os.Getenv("SPOOL_WHOLE_CARD") == "" {
		t.Skip("takes all of the card's memory: set SPOOL_WHOLE_CARD=1")
	}
	dev := openGPU(t)
	b := newBench(dev)
	for _, size := range []int{4 << 30, 64 << 20, 1 << 20} {
		wantError(t, attempt(func() {
			for {
				b.own(kernel.New(b.Allocator(), tensor.Uint8, layout.RowMajor, size))
			}
		}), tensor.ErrOutOfMemory, "cannot allocate")
	}
	wantError(t, attempt(func() { convCases[0].scenario(tensor.Float32)(b) }), tensor.ErrOutOfMemory, "out of memory")
	b.release()
	// The memory is now in the allocator's cache, where the libraries cannot get it.
	agree(t, dev, "afterwards", convCases[0].scenario(tensor.Float32))
	agree(t, dev, "a product afterwards", matMulScenario(tensor.Float32, 1, 64, 64, 64, false, false, true))
}

func TestLostDeviceIsSticky(t *testing.T) {
	if expect.OK(t, openGPU(t).Close()); !inOwnProcess(t) {
		return
	}
	dev, err := Open(0)
	expect.OK(t, err)
	b := newBench(dev)
	x := b.full(tensor.Float32, 1, 4)
	nowhere := packArguments{images: 1, copies: 1, height: 1, width: 1, packedHeight: 1, packedWidth: 1}
	launch(dev.b, dev.b.function(packKernel{packing{1, 3, 4, 1}, "pack_images", tensor.Float16}.program()), driver.Config{}, &nowhere)
	for _, err := range []error{
		dev.Synchronize(),
		attempt(func() { b.full(tensor.Float32, 1, 4) }),
		attempt(func() { tensor.ToSlice[float32](x) }),
		dev.Close(),
	} {
		wantError(t, err, tensor.ErrDeviceLost, "ILLEGAL_ADDRESS")
	}
}

func TestCardsThatCuDNNHasDroppedAreRefused(t *testing.T) {
	expect.OK(t, errors.Join(checkCardAge(70, 91002, 12090), checkCardAge(75, 91400, 13000)))
	for _, err := range []error{checkCardAge(70, 91100, 12090), checkCardAge(61, 91400, 13000)} {
		if err == nil || !strings.Contains(err.Error(), "Install cuDNN 9.10") {
			t.Errorf("got %v", err)
		}
	}
}
