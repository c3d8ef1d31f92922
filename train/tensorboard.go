package train

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// WithTensorBoard writes the history as an event file, for `tensorboard --logdir dir`.
// A column "val_loss" has the tag "loss/val", and its steps are epochs. Each run adds a
// file, which takes the place of those in the folder before it. An empty name writes nothing.
func WithTensorBoard(dir string) Option {
	return func(s *settings) {
		if dir == "" {
			return
		}
		w := &eventWriter{dir: dir}
		AfterEpoch(func(ctx context.Context, p Progress) error {
			return p.Group.Once(ctx, func() error { return w.update(p) })
		})(s)
	}
}

type eventWriter struct {
	dir, path string
	written   int // epochs
}

// The fields of TensorFlow's messages Event, SessionLog, Summary and Summary.Value.
const (
	eventTime, eventStep, eventVersion, eventSummary, eventSession = 1, 2, 3, 5, 7

	sessionStatus, sessionStart = 1, 1
	summaryValue                = 1
	valueTag, valueNumber       = 1, 2
)

// update appends the epochs that the file lacks.
func (w *eventWriter) update(p Progress) error {
	var records []byte
	if w.path == "" {
		if err := os.MkdirAll(w.dir, 0o777); err != nil {
			return err
		}
		// TensorBoard reads a folder's files in the order of their names.
		now := time.Now()
		w.path = filepath.Join(w.dir, fmt.Sprintf("events.out.tfevents.%010d.%09d.spool", now.Unix(), now.Nanosecond()))
		records = appendRecord(records, event(0).bytes(eventVersion, []byte("brain.Event:2")))
		// The start of a session discards what earlier files have from its step on.
		records = appendRecord(records, event(0).bytes(eventSession, message{}.integer(sessionStatus, sessionStart)))
	}
	for ; w.written < p.History.Len(); w.written++ {
		var summary message
		for i, name := range p.History.names {
			set, metric, _ := strings.Cut(name, "_")
			tag := metric + "/" + set
			summary = summary.bytes(summaryValue, message{}.bytes(valueTag, []byte(tag)).float(valueNumber, p.History.columns[i][w.written]))
		}
		records = appendRecord(records, event(w.written+1).bytes(eventSummary, summary))
	}
	f, err := os.OpenFile(w.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	_, err = f.Write(records)
	return errors.Join(err, f.Close())
}

// A message is a protocol buffer. The few fields here are not worth linking a library.
type message []byte

func event(step int) message {
	seconds := float64(time.Now().UnixMicro()) / 1e6
	return message(binary.LittleEndian.AppendUint64([]byte{eventTime<<3 | 1}, math.Float64bits(seconds))).integer(eventStep, step)
}

func (m message) integer(field byte, v int) message {
	return binary.AppendUvarint(append(m, field<<3), uint64(v))
}

func (m message) bytes(field byte, v []byte) message {
	return append(binary.AppendUvarint(append(m, field<<3|2), uint64(len(v))), v...)
}

func (m message) float(field byte, v float64) message {
	return binary.LittleEndian.AppendUint32(append(m, field<<3|5), math.Float32bits(float32(v)))
}

// appendRecord frames m as a TFRecord: its length and itself, each with a masked checksum.
func appendRecord(records []byte, m message) []byte {
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(m))), m} {
		sum := crc32.Checksum(part, crc32.MakeTable(crc32.Castagnoli))
		records = binary.LittleEndian.AppendUint32(append(records, part...), (sum>>15|sum<<17)+0xa282ead8)
	}
	return records
}
