// Goclient posts each file to the Messages API, and retries as an SDK does.
package main

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"time"
)

var (
	http2   = flag.Bool("http2", false, "speak HTTP/2")
	retries = flag.Int("retries", 0, "resends of a failed request")
	timeout = flag.Int("timeout", 0, "limit of an attempt, in milliseconds")
	idle    = flag.Int("idle", 0, "pause after each request, in milliseconds")
	copies  = flag.Int("copies", 1, "conversations side by side, each with its own connection")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	var all sync.WaitGroup
	for range *copies {
		all.Go(converse)
	}
	all.Wait()
}

func converse() {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(true)
	transport.Protocols.SetHTTP2(*http2)
	client := &http.Client{Transport: transport, Timeout: time.Duration(*timeout) * time.Millisecond}
	for _, file := range flag.Args()[1:] {
		body, err := os.ReadFile(file)
		if err != nil {
			log.Fatal(err)
		}
		for n := 0; ; n++ {
			if err = attempt(client, flag.Arg(0), body); err == nil {
				break
			}
			log.Printf("attempt %d: %v", n+1, err)
			if n == *retries {
				os.Exit(1)
			}
			time.Sleep(min(500*time.Millisecond<<n, 8*time.Second))
			if os.IsTimeout(err) {
				// The pool would otherwise hand the same dead HTTP/2 connection to the retry.
				client.CloseIdleConnections()
			}
		}
		time.Sleep(time.Duration(*idle) * time.Millisecond)
	}
}

func attempt(client *http.Client, url string, body []byte) error {
	req, err := http.NewRequest(http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("X-Api-Key", os.Getenv("ANTHROPIC_API_KEY"))
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.TeeReader(resp.Body, os.Stdout))
	switch {
	case err != nil:
		return err
	case resp.StatusCode != http.StatusOK:
		return errors.New(resp.Status)
	case !bytes.Contains(answer, []byte("event: message_stop")):
		return errors.New("incomplete answer")
	}
	return nil
}
