package tokenizer_test

import (
	"fmt"
	"log"
	"testing/fstest"

	"github.com/spoolml/spool/tokenizer"
)

// For a published model's files, pass os.DirFS(folder), or the FS of a hub.Repo.
func ExampleLoad() {
	tok, err := tokenizer.Load(fstest.MapFS{"vocab.txt": {Data: []byte("[UNK]\n[CLS]\n[SEP]\ngo\n##pher\n##s\ndig\n")}})
	if err != nil {
		log.Fatal(err)
	}
	ids := tok.Encode("Gophers dig")
	fmt.Println(ids, tok.Token(ids[2]))
	fmt.Println(tok.Decode(ids))
	// Output:
	// [1 3 4 5 6 2] ##pher
	// gophers dig
}
