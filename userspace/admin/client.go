package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"
)

// Client talks to the agent of a state folder, through its socket.
type Client struct {
	http http.Client
}

// NewClient connects with each call.
func NewClient(stateDir string) *Client {
	return &Client{http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, stateDir) },
		DisableKeepAlives: true, ResponseHeaderTimeout: 5 * time.Minute,
	}}}
}

func (c *Client) do(ctx context.Context, method, path string, body []byte, read func(*http.Response) error) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://weir/v1/"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set(sudoHeader, url.PathEscape(os.Getenv("SUDO_USER")))
	reply, err := c.http.Do(request)
	if err != nil {
		return errors.Unwrap(err) // the URL would mean nothing to the reader
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusOK {
		return read(reply)
	}
	var refused failure
	if json.NewDecoder(reply.Body).Decode(&refused) != nil {
		return fmt.Errorf("the agent answered %s: is it the same version as this command?", reply.Status)
	}
	return errors.New(refused.Error)
}

// Get reads a path under /v1/, such as "status".
func Get[T any](ctx context.Context, c *Client, path string) (result T, err error) {
	err = c.do(ctx, http.MethodGet, path, nil, func(reply *http.Response) error { return json.NewDecoder(reply.Body).Decode(&result) })
	return result, err
}

// Post sends asked to a path under /v1/.
func Post[T any](ctx context.Context, c *Client, path string, asked any) (result T, err error) {
	body, err := json.Marshal(asked)
	if err == nil {
		err = c.do(ctx, http.MethodPost, path, body, func(reply *http.Response) error { return json.NewDecoder(reply.Body).Decode(&result) })
	}
	return result, err
}

// List is Get for an array that may not fit in memory.
func List[T any](ctx context.Context, c *Client, path string, visit func(*T) error) error {
	return c.do(ctx, http.MethodGet, path, nil, func(reply *http.Response) error {
		decoder := json.NewDecoder(reply.Body)
		_, err := decoder.Token()
		for err == nil && decoder.More() {
			var item T
			if err = decoder.Decode(&item); err == nil {
				err = visit(&item)
			}
		}
		if err == nil {
			_, err = decoder.Token()
		}
		if why := reply.Trailer.Get(errorTrailer); why != "" {
			return errors.New(why)
		} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the list is incomplete: the agent stopped")
		}
		return err
	})
}

// DashboardLink returns an address of the dashboard of the agent in a state folder, which signs its reader in.
func DashboardLink(ctx context.Context, stateDir string) (Link, error) {
	return Get[Link](ctx, NewClient(stateDir), "dashboard")
}
