package scenario

import (
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"

	"streamwatch/internal/lab/api"
)

// rewrite is a gateway that passes each event through change.
func rewrite(next http.Handler, change func(event []byte) []byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(rewriter{w, change}, r) })
}

type rewriter struct {
	http.ResponseWriter
	change func([]byte) []byte
}

func (w rewriter) Write(event []byte) (int, error) {
	_, err := w.ResponseWriter.Write(w.change(event))
	return len(event), err
}

func (w rewriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// holdBody is a gateway that scans the whole response before it passes any of it on.
func holdBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		held := httptest.NewRecorder()
		next.ServeHTTP(held, r)
		maps.Copy(w.Header(), held.Header())
		w.WriteHeader(held.Code)
		_, _ = held.Body.WriteTo(w)
	})
}

// prose is text that compresses about as well as a model's does.
func prose(size int) string {
	words, random := strings.Fields(api.UsualThinking+" "+api.UsualText), rand.New(rand.NewPCG(1, 1))
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(words[random.IntN(len(words))] + " ")
	}
	return text.String()
}
