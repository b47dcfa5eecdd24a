package weirtest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// Reply is a response, read whole.
type Reply struct {
	Status int
	Header http.Header
	Body   string
	Proto  string
}

// Try sends a request. headers are names and values in turn.
func Try(client *http.Client, method, target, body string, headers ...string) (Reply, error) {
	request, err := http.NewRequest(method, target, strings.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Reply{Status: response.StatusCode, Header: response.Header, Body: string(text), Proto: response.Proto}, err
}

// Do is Try for a request that must get a response.
func Do(t testing.TB, client *http.Client, method, target, body string, headers ...string) Reply {
	t.Helper()
	reply, err := Try(client, method, target, body, headers...)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// AskToken sends a token request for a client to the API at base.
func AskToken(t testing.TB, client *http.Client, base, id string, headers ...string) Reply {
	t.Helper()
	form := url.Values{"grant_type": {"client_credentials"}, "client_id": {id}, "client_secret": {"example"}}
	return Do(t, client, http.MethodPost, base+"/oauth/token", form.Encode(), append(headers, "Content-Type", "application/x-www-form-urlencoded")...)
}

// Bearer gets a token, and returns it as the value of an Authorization header.
func Bearer(t testing.TB, client *http.Client, base, id string, headers ...string) string {
	t.Helper()
	reply := AskToken(t, client, base, id, headers...)
	var grant struct {
		Token string `json:"access_token"`
	}
	if err := json.Unmarshal([]byte(reply.Body), &grant); err != nil || grant.Token == "" {
		t.Fatalf("no token for %s: %d %s", id, reply.Status, reply.Body)
	}
	return "Bearer " + grant.Token
}
