package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/fstest"

	"github.com/spoolml/spool/tensor"
)

// padded is a file of any size: its bytes, and then zeros.
type padded []byte

func (p padded) ReadAt(dst []byte, at int64) (int, error) {
	clear(dst)
	copy(dst, p[min(at, int64(len(p))):])
	return len(dst), nil
}

func TestAFileLargerThanMemoryIsAnError(t *testing.T) {
	free := freeMemory()
	if free == math.MaxUint64 {
		t.Skip("this system does not say how much memory is free")
	}
	// Each tensor alone would fit.
	each, header := int64(free/2), ""
	for i := range int64(8) {
		header += fmt.Sprintf(`,"%d":{"dtype":"U8","shape":[%d],"data_offsets":[%d,%d]}`, i, each, i*each, (i+1)*each)
	}
	header = "{" + header[1:] + "}"
	array := fmt.Sprintf("{'descr': '|i1', 'fortran_order': False, 'shape': (%d,)}", each) // until it is widened
	for start, size := range map[string]int64{
		string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header: 8 * each,
		npyMagic + "\x01\x00" + string([]byte{byte(len(array)), 0}) + array:         each,
	} {
		if _, err := Decode(padded(start), int64(len(start))+size); !errors.Is(err, tensor.ErrOutOfMemory) {
			t.Errorf("got error %v", err)
		}
	}
}

func TestFreeMemory(t *testing.T) {
	root := fstest.MapFS{}
	for _, c := range []struct {
		files map[string]string
		want  uint64
	}{
		{nil, math.MaxUint64},
		{map[string]string{"proc/meminfo": "MemTotal: 9000000 kB\nMemAvailable:   3000000 kB\nSwapFree: 1000000 kB\n"}, 4000000 << 10},
		{map[string]string{"proc/self/limits": "Max data size  unlimited  unlimited\nMax address space  1073741824  unlimited\n"}, 896 << 20},
		{map[string]string{
			"proc/self/cgroup": "0::/job/step\n", "sys/fs/cgroup/job/step/memory.max": "max\n",
			"sys/fs/cgroup/job/memory.max": "5000\n", "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 4000\n",
		}, 4000},
		{map[string]string{"proc/self/cgroup": "4:cpu,memory:/hidden\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "300\n"}, 300},
	} {
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := freeMemoryIn(root); got != c.want {
			t.Errorf("after %q: got %d, want %d", c.files, got, c.want)
		}
	}
}
