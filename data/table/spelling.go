package table

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// clean returns text without what its writer could not see.
func clean(s string) string {
	return norm.NFC.String(strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == 0 || r == '\ufeff' || r == '\u200b' }))
}

var lookalikes = strings.NewReplacer("−", "-", "–", "-", "’", "'", "‘", "'", "“", `"`, "”", `"`)

// typed returns text in a keyboard's plain characters, where a word processor has put others.
func typed(s string) string { return lookalikes.Replace(norm.NFKC.String(s)) }

// nameKey is what the spellings of a column's name share: "Body mass" and "body_mass".
// NumPy starts a header with "# ".
func nameKey(name string) string {
	name = strings.ReplaceAll(strings.TrimPrefix(typed(name), "# "), "_", " ")
	return strings.ToLower(strings.Join(strings.Fields(name), " "))
}

// categoryKey is what the spellings of a category share: "Adelie", "ADELIE" and "Adelie.".
// In a code of one or two letters, such as a and A, the case may have a meaning.
func categoryKey(value string) string {
	key := strings.Join(strings.Fields(typed(value)), " ")
	if key != "." && !strings.HasSuffix(key, "..") {
		key = strings.TrimSuffix(key, ".")
	}
	if utf8.RuneCountInString(key) <= 2 && !strings.EqualFold(key, "no") {
		return key
	}
	return strings.ToLower(key)
}
