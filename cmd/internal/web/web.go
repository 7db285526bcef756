// Package web serves the page on which a person sees a space and writes to it. Call [Listen],
// show the server's URL, and call [Server.Serve]. api.go has what the page asks for, and page/ the page.
package web

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"time"

	"github.com/meshmail/meshmail/mesh/observe"
	"github.com/meshmail/meshmail/sidecar"
)

//go:embed page/*.html page/*.css page/*.js
var page embed.FS

// Server is the page of one space.
type Server struct {
	// URL opens the page. Its token is in the fragment, which a browser sends nowhere.
	URL string

	cfg      sidecar.Config
	observer *observe.Observer
	listener net.Listener
	token    string
}

// Listen takes a loopback port, any free one for 0. What the person writes is sent as cfg's agent.
func Listen(ctx context.Context, cfg sidecar.Config, observer *observe.Observer, port int) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil, err
	}
	s := &Server{cfg: cfg, observer: observer, listener: listener, token: rand.Text()}
	s.URL = fmt.Sprintf("http://%s/#%s", listener.Addr(), s.token)
	return s, nil
}

// Serve answers until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	files, _ := fs.Sub(page, "page")
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(files))
	mux.Handle("/api/", s.withToken(s.api()))
	server := &http.Server{Handler: s.guard(mux), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// guard refuses other sites, also one whose own name has been pointed at loopback.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.Host)
		if origin := r.Header.Get("Origin"); host != "127.0.0.1" && host != "localhost" || origin != "" && origin != "http://"+r.Host {
			http.Error(w, "This page answers only at its own loopback address.", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "+
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// withToken takes no cookie, which every other port of this machine would be sent too.
func (s *Server) withToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.token)) != 1 {
			http.Error(w, "Open the whole address that `meshmail web` printed.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
