package mpitest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

// Hosts stands for two machines: network namespaces with names of their own,
// joined by a veth pair and to nothing else.
type Hosts struct {
	t     testing.TB
	names [2]string
}

// link is the name of each host's end of the pair.
const link = "spool0"

// The addresses are of a range that is set aside for examples.
var addresses = [2]string{"192.0.2.1", "192.0.2.2"}

var hostsMade atomic.Int32

// NewHosts makes them, or skips the test unless SPOOL_HOSTS is set: that takes
// iproute2, and the right to administer networks.
func NewHosts(t testing.TB) *Hosts {
	t.Helper()
	if os.Getenv("SPOOL_HOSTS") == "" {
		t.Skip("makes network namespaces: set SPOOL_HOSTS=1, as root")
	}
	Need(t)
	h, serial := &Hosts{t: t}, hostsMade.Add(1)
	for i := range h.names {
		h.names[i] = fmt.Sprintf("spool-%d-%d-%d", os.Getpid(), serial, i)
		h.ip("netns", "add", h.names[i])
		t.Cleanup(func() {
			for _, p := range h.processes(i) {
				_ = p.Kill() // it may have just ended
			}
			h.ip("netns", "delete", h.names[i])
		})
	}
	h.ip("-n", h.names[0], "link", "add", link, "type", "veth", "peer", "name", link, "netns", h.names[1])
	for i, name := range h.names {
		h.ip("-n", name, "address", "add", addresses[i]+"/24", "dev", link)
		h.ip("-n", name, "link", "set", link, "up")
		h.ip("-n", name, "link", "set", "lo", "up")
		// mpirun waits for a host that it cannot reach until TCP gives up, by default
		// after a quarter of an hour. This makes that a few seconds, in the namespace alone.
		h.ip("netns", "exec", name, "sh", "-c", "echo 4 >/proc/sys/net/ipv4/tcp_retries2")
	}
	return h
}

func (h *Hosts) ip(args ...string) string {
	h.t.Helper()
	output, err := exec.Command("ip", args...).CombinedOutput()
	if err != nil {
		h.t.Fatalf("ip %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

// processes returns those on a host, all of which Launch has started.
func (h *Hosts) processes(host int) (found []*os.Process) {
	for field := range strings.FieldsSeq(h.ip("netns", "pids", h.names[host])) {
		if pid, err := strconv.Atoi(field); err == nil {
			if p, err := os.FindProcess(pid); err == nil {
				found = append(found, p)
			}
		}
	}
	return found
}

// Ranks counts the ranks that are still running.
func (h *Hosts) Ranks() (n int) {
	self, _ := os.Executable()
	for _, p := range slices.Concat(h.processes(0), h.processes(1)) {
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.Pid)); program == self {
			n++
		}
	}
	return n
}

// Launch is the function [Launch] with one rank on each host.
func (h *Hosts) Launch(env ...string) (output string, err error) {
	h.t.Helper()
	// mpirun calls this in place of ssh, with a host and a command.
	agent := filepath.Join(h.t.TempDir(), "agent")
	script := fmt.Sprintf("#!/bin/sh\nshift\nexec ip netns exec %s unshare --uts sh -c \"hostname second; $*\"\n", h.names[1])
	if err := os.WriteFile(agent, []byte(script), 0o700); err != nil {
		h.t.Fatal(err)
	}
	return launch(h.t,
		[]string{"ip", "netns", "exec", h.names[0], "mpirun", "-np", "2", "--host", strings.Join(addresses[:], ",")},
		append([]string{
			"OMPI_MCA_btl=self,tcp", "OMPI_MCA_btl_tcp_if_include=" + link, "OMPI_MCA_oob_tcp_if_include=" + link,
			"OMPI_MCA_plm=rsh", "OMPI_MCA_plm_rsh_agent=" + agent,
		}, env...))
}

// Unplug takes down the link of the host that the calling rank is on.
func Unplug() error {
	if !InJob() || os.Getenv("OMPI_MCA_btl_tcp_if_include") != link {
		return fmt.Errorf("process %d is on none of the Hosts", os.Getpid())
	}
	return exec.Command("ip", "link", "set", link, "down").Run()
}
