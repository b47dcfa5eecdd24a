// Package dashboard serves the operators' page. Its files hold no data: the page asks the admin API for that, with
// the session in its link.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed page
var embedded embed.FS

// contentPolicy lets the page load only its own files, talk only to its own origin and turn no string into markup.
// No other page may frame it.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the page at the root.
func Handler() http.Handler {
	page, _ := fs.Sub(embedded, "page") // fails only for a malformed name
	files := http.FileServerFS(page)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-cache")
		files.ServeHTTP(w, r)
	})
}
