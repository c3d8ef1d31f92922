package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"io"
	"math"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data/mnist"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// saveModel writes a checkpoint, training state and all, of a network that has
// taken a few steps. It also returns eight images, [8, 1, 28, 28] of uint8.
func saveModel(t *testing.T) (dir string, model nn.Module, images *tensor.Tensor) {
	set, _, err := mnist.Load(t.Context(), "", io.Discard)
	check(t, err)
	dir, model, images = t.TempDir(), models.NewMNISTNet(), set.X.Slice(0, 0, 8, 1)
	nn.Init(model, 1)
	opt := optim.NewAdam(nn.Params(model), 1e-3)
	for range 3 {
		check(t, autograd.Train(t.Context(), tensor.Host(), func(t *autograd.Tape) error {
			return opt.Step(t.Backward(t.CrossEntropy(model.Forward(t, t.Scale(images, 1.0/255)), set.Y.Slice(0, 0, 8, 1))))
		}))
	}
	check(t, checkpoint.Save(filepath.Join(dir, train.CheckpointName), model, checkpoint.WithState("optimizer", opt)))
	return dir, model, images
}

// start serves a new model on a free port of the loopback address.
func start(t *testing.T, dev tensor.Device) (url string, model nn.Module, images *tensor.Tensor) {
	dir, model, images := saveModel(t)
	c := must(newClassifier(t.Context(), dev, filepath.Join(dir, train.CheckpointName)))
	listener, done := must(net.Listen("tcp", "127.0.0.1:0")), make(chan error)
	go func() { done <- serve(t.Context(), listener, c) }()
	t.Cleanup(func() {
		client.CloseIdleConnections()
		check(t, <-done)
	})
	return "http://" + listener.Addr().String() + "/classify", model, images
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

func post(url string, body []byte) (status int, text string) {
	response := must(client.Post(url, "application/octet-stream", bytes.NewReader(body)))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// picture draws an image of the network's, scale times as large.
func picture(x *tensor.Tensor, scale int, paint func(ink uint8) color.Color) image.Image {
	pixels, side := tensor.ToSlice[uint8](x), scale*mnist.Size
	img := image.NewNRGBA(image.Rect(0, 0, side, side))
	for i := range side * side {
		img.Set(i%side, i/side, paint(pixels[i/side/scale*mnist.Size+i%side/scale]))
	}
	return img
}

func onBlack(ink uint8) color.Color { return color.Gray{Y: ink} }

func encodePNG(img image.Image) []byte {
	var b bytes.Buffer
	must(0, png.Encode(&b, img))
	return b.Bytes()
}

func TestAnswersAreTheUnfoldedModels(t *testing.T) {
	url, model, images := start(t, testdev.Shared(t))
	var all []float64
	check(t, autograd.Infer(t.Context(), tensor.Host(), func(t *autograd.Tape) error {
		all = tensor.ToSlice[float64](t.Softmax(model.Forward(t, t.Scale(images, 1.0/255)), 1))
		return nil
	}))
	distance := func(body []byte, image int) (worst float64) {
		var a answer
		_, text := post(url, body)
		if err := json.Unmarshal([]byte(text), &a); err != nil || len(a.Probabilities) != 10 || a.Probabilities[a.Digit] != slices.Max(a.Probabilities) {
			t.Fatalf("got %q", text)
		}
		for i, p := range a.Probabilities {
			worst = max(worst, math.Abs(float64(p)-all[10*image+i]))
		}
		return worst
	}
	x := images.Select(0, 0)
	for name, paint := range map[string]func(uint8) color.Color{
		"on black": onBlack,
		"on white": func(ink uint8) color.Color { return color.Gray{Y: 255 - ink} },
		"on clear": func(ink uint8) color.Color { return color.NRGBA{A: ink} },
	} {
		if d := distance(encodePNG(picture(x, 1, paint)), 0); d > 1e-5 {
			t.Errorf("%s: the answer is off by %g", name, d)
		}
	}
	var photo bytes.Buffer
	check(t, jpeg.Encode(&photo, picture(x, 4, onBlack), nil))
	for other := 1; other < images.Dim(0); other++ {
		if distance(photo.Bytes(), other) <= distance(photo.Bytes(), 0) {
			t.Errorf("a large JPEG of image 0 is taken for image %d", other)
		}
	}
}

func TestSixtyFourClients(t *testing.T) {
	dev := testdev.Open(t)
	url, _, images := start(t, dev)
	var bodies [][]byte
	var alone []string
	for i := range images.Dim(0) {
		bodies = append(bodies, encodePNG(picture(images.Select(0, i), 1, onBlack)))
		status, text := post(url, bodies[i])
		if status != http.StatusOK || slices.Contains(alone, text) {
			t.Fatalf("image %d got status %d, or another's answer: %s", i, status, text)
		}
		alone = append(alone, text)
	}
	round := func(requests int) (heap uint64, live int64) {
		var clients sync.WaitGroup
		for c := range 64 {
			clients.Go(func() {
				for r := range requests {
					i := (c + r) % len(bodies)
					if _, text := post(url, bodies[i]); text != alone[i] {
						t.Errorf("got %s, but one client alone gets %s", text, alone[i])
					}
				}
			})
		}
		clients.Wait()
		check(t, dev.Synchronize())
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc, dev.Memory().Live
	}
	heap, live := round(4)
	laterHeap, laterLive := round(32)
	t.Logf("over 2,048 requests the heap went from %d to %d bytes, and the device from %d to %d", heap, laterHeap, live, laterLive)
	// That leaves room for 64 connections' buffers, but not for one image a request.
	if laterHeap > heap+1500<<10 || laterLive != live {
		t.Error("memory grew")
	}
}

func TestRefusals(t *testing.T) {
	url, _, images := start(t, testdev.Shared(t))
	good := encodePNG(picture(images.Select(0, 0), 1, onBlack))
	for _, c := range []struct {
		body   []byte
		status int
		want   string
	}{
		{nil, http.StatusUnsupportedMediaType, "PNG or JPEG"},
		{[]byte("<html>"), http.StatusUnsupportedMediaType, "PNG or JPEG"},
		{good[:20], http.StatusBadRequest, "bad picture"},
		{good[:len(good)/2], http.StatusBadRequest, "bad picture"},
		{make([]byte, maxBody+1), http.StatusRequestEntityTooLarge, "1048576 bytes"},
		{encodePNG(image.NewGray(image.Rect(0, 0, 1, maxSide+1))), http.StatusRequestEntityTooLarge, "1×2049"},
		{encodePNG(image.NewGray(image.Rect(0, 0, 1, maxSide))), http.StatusOK, "digit"},
	} {
		if status, text := post(url, c.body); status != c.status || !strings.Contains(text, c.want) {
			t.Errorf("got %d %q, want %d with %q", status, text, c.status, c.want)
		}
	}
	if host, _, _ := net.SplitHostPort(defaultAddress); !net.ParseIP(host).IsLoopback() {
		t.Errorf("the default address is %s", defaultAddress)
	}
	if err := run(t.Context(), "127.0.0.1:0", "cpu", t.TempDir(), io.Discard); err == nil || !strings.Contains(err.Error(), train.CheckpointName) {
		t.Errorf("a folder with no checkpoint gave %v", err)
	}
}

func TestShutdownFinishesARequestUnderWay(t *testing.T) {
	dir, _, images := saveModel(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	said, stdout := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, "127.0.0.1:0", testdev.Name(), dir, stdout)
		stdout.Close()
	}()
	line, err := bufio.NewReader(said).ReadString('\n')
	if err != nil {
		t.Fatal(<-done)
	}
	address := strings.Split(line, "/")[2]
	dial := func(request string) (net.Conn, *bufio.Reader) {
		conn := must(net.Dial("tcp", address))
		t.Cleanup(func() { conn.Close() })
		must(io.WriteString(conn, request))
		return conn, bufio.NewReader(conn)
	}
	expect := func(r *bufio.Reader, status int) {
		t.Helper()
		response := must(http.ReadResponse(r, nil))
		if must(io.ReadAll(response.Body)); response.StatusCode != status {
			t.Fatalf("got %s, want %d", response.Status, status)
		}
	}
	_, idle := dial("GET /classify HTTP/1.1\r\nHost: test\r\n\r\n")
	expect(idle, http.StatusMethodNotAllowed)
	body := encodePNG(picture(images.Select(0, 0), 1, onBlack))
	conn, busy := dial(fmt.Sprintf("POST /classify HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(body)))
	expect(busy, http.StatusContinue) // the handler is waiting for the body

	stop()
	if _, err := idle.ReadByte(); err == nil { // it is closed once the shutdown has begun
		t.Fatal("the idle connection got more bytes")
	}
	must(conn.Write(body))
	expect(busy, http.StatusOK)
	check(t, <-done)
}
