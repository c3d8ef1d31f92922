package spool_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestPagesPrintWhatTheySay(t *testing.T) {
	if testing.Short() {
		t.Skip("builds several programs")
	}
	dir, run := otherModule(t, "pages")
	pages, err := filepath.Glob("docs/*.md")
	check(t, err)
	program, wants := regexp.MustCompile("```go\n(package main\n[^`]*)```\n\nIt prints:\n\n```text\n([^`]*)```"), map[string]string{}
	for _, page := range pages {
		text, err := os.ReadFile(page)
		check(t, err)
		for i, found := range program.FindAllSubmatch(text, -1) {
			name := fmt.Sprint(strings.TrimSuffix(filepath.Base(page), ".md"), i)
			write(t, filepath.Join(dir, name, "main.go"), found[1])
			wants[name] = string(found[2])
		}
	}
	run("go", "build", "-o", "bin/", "./...") // which fails if there are none
	for name, want := range wants {
		if got := run(filepath.Join(dir, "bin", name)); got != want {
			t.Errorf("%s prints %q, want %q", name, got, want)
		}
	}
}
