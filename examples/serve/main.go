// Serve answers HTTP requests with the digit in a picture, using a checkpoint of
// examples/mnist:
//
//	go run ./examples/mnist -out run
//	go run ./examples/serve run &
//	curl --data-binary @seven.png http://127.0.0.1:8080/classify
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/train"
)

const (
	defaultAddress = "127.0.0.1:8080"
	readTimeout    = 10 * time.Second
	answerTimeout  = 20 * time.Second // from the end of the headers
)

func main() {
	address := flag.String("addr", defaultAddress, "`host:port` to listen on; there is no authentication and no TLS")
	device := flag.String("device", "auto", "auto, cpu or cuda")
	flag.Usage = func() {
		fmt.Fprintln(flag.CommandLine.Output(), "usage: serve [flags] CHECKPOINT (a file, or the -out folder of examples/mnist)")
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, *address, *device, flag.Arg(0), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, address, device, path string, stdout io.Writer) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, train.CheckpointName)
	}
	dev, err := spool.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	c, err := newClassifier(ctx, dev, path)
	if err != nil {
		return err
	}
	defer c.drain()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintf(stdout, "listening on http://%s/classify (%v)\n", listener.Addr(), dev)
	return serve(ctx, listener, c)
}

// serve answers requests until ctx ends, and then finishes those under way.
func serve(ctx context.Context, listener net.Listener, classify http.Handler) error {
	mux := http.NewServeMux()
	mux.Handle("POST /classify", classify)
	server := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: readTimeout / 2,
		ReadTimeout:       readTimeout,
		WriteTimeout:      answerTimeout + time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    16 << 10,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), server.WriteTimeout)
	defer cancel()
	return errors.Join(server.Shutdown(grace), server.Close())
}
