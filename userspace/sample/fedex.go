// Package sample holds stand-ins for the APIs that weir guards. They limit nothing, and count what reaches them.
package sample

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"strings"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"weir/userspace/route"
)

const maxBody = 1 << 20

type object = map[string]any

// FedEx answers like FedEx's token service and APIs. It gives a token for any credentials and never asks for one back.
type FedEx struct{ served, tokenRequests atomic.Int64 }

// NewFedEx returns a FedEx that has counted nothing.
func NewFedEx() *FedEx { return new(FedEx) }

// Served returns how many requests arrived, other than those for a token or for /health.
func (f *FedEx) Served() int64 { return f.served.Load() }

// TokenRequests returns how many requests arrived for a token, whether or not they got one.
func (f *FedEx) TokenRequests() int64 { return f.tokenRequests.Load() }

// Reset zeroes the counts.
func (f *FedEx) Reset() {
	f.served.Store(0)
	f.tokenRequests.Store(0)
}

func (f *FedEx) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	switch strings.ToLower(path.Clean(r.URL.Path)) {
	case "/health":
		writeJSON(w, http.StatusOK, "application/json", object{"status": "ok"})
	case "/oauth/token":
		f.tokenRequests.Add(1)
		issueToken(w, r)
	default:
		f.served.Add(1)
		answerAPI(w, r)
	}
}

func issueToken(w http.ResponseWriter, r *http.Request) {
	basicID, _, _ := r.BasicAuth()
	switch {
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		fedExError(w, r, http.StatusMethodNotAllowed, "METHOD.NOT.ALLOWED.ERROR", "Ask for a token with POST.")
	case cmp.Or(basicID, r.FormValue("client_id")) == "":
		fedExError(w, r, http.StatusBadRequest, "BAD.REQUEST.ERROR", "Give a client_id, in a form or by Basic authentication.")
	default:
		w.Header().Set("Cache-Control", "no-store")
		writeJSON(w, http.StatusOK, "application/json",
			object{"access_token": rand.Text(), "token_type": "bearer", "expires_in": 3600, "scope": "CXS"})
	}
}

func answerAPI(w http.ResponseWriter, r *http.Request) {
	output, found := fedExOutputs.Match(r.Method, r.URL.EscapedPath())
	if !found {
		fedExError(w, r, http.StatusNotFound, "NOT.FOUND.ERROR", "The sample API has no such route.")
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		fedExError(w, r, http.StatusBadRequest, "BAD.REQUEST.ERROR", "The body is cut short or larger than 1 MiB.")
		return
	}
	fedExReply(w, r, http.StatusOK, object{"output": output(body)})
}

func fedExError(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	fedExReply(w, r, status, object{"errors": []object{{"code": code, "message": message}}})
}

func fedExReply(w http.ResponseWriter, r *http.Request, status int, reply object) {
	reply["transactionId"] = uuid.NewString()
	if id := r.Header.Get("X-Customer-Transaction-Id"); id != "" {
		reply["customerTransactionId"] = id
	}
	writeJSON(w, status, "application/json", reply)
}

func writeJSON(w http.ResponseWriter, status int, contentType string, reply any) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(reply) // fails only when the client has gone
}

// An output makes the "output" member of a reply from the request's body.
type output func(body []byte) any

func fixed(text string) output { return func([]byte) any { return json.RawMessage(text) } }

func track(body []byte) any {
	number := cmp.Or(gjson.GetBytes(body, "trackingInfo.0.trackingNumberInfo.trackingNumber").String(), "123456789012")
	return object{"completeTrackResults": []object{{
		"trackingNumber": number,
		"trackResults": []object{{
			"trackingNumberInfo": object{"trackingNumber": number},
			"latestStatusDetail": object{"code": "IT", "description": "In transit"},
		}},
	}}}
}

var fedExOutputs = func() (table route.Table[output]) {
	rates := fixed(`{"rateReplyDetails":[{"serviceType":"FEDEX_GROUND","ratedShipmentDetails":[{"totalNetCharge":12.34,"currency":"USD"}]}]}`)
	for text, output := range map[string]output{
		"/track/v1/*":                   track,
		"/address/v1/addresses/resolve": fixed(`{"resolvedAddresses":[{"city":"MEMPHIS","postalCode":"38116","countryCode":"US","classification":"BUSINESS"}]}`),
		"/rate/v1/rates/quotes":         rates,
		"/rate/v1/freight/*":            rates,
		"/ship/v1/*":                    fixed(`{"transactionShipments":[{"masterTrackingNumber":"123456789012","serviceType":"FEDEX_GROUND"}]}`),
		"/pickup/v1/*":                  fixed(`{"pickupConfirmationCode":"3001","location":"MEMA"}`),
		"/location/v1/locations":        fixed(`{"totalResults":1,"locationDetailList":[{"locationId":"MEMA","distance":{"value":1.2,"units":"MI"}}]}`),
		"/availability/v1/*":            fixed(`{"serviceOptions":[{"key":"FEDEX_GROUND","displayText":"FedEx Ground"}]}`),
		"/country/v1/postal/validate":   fixed(`{"countryCode":"US","stateOrProvinceCode":"TN","cleanedPostalCode":"38116"}`),
		"/globaltrade/v1/*":             fixed(`{"userMessages":[],"countryDetails":[]}`),
		"/documents/v1/*":               fixed(`{"meta":{"documentType":"COMMERCIAL_INVOICE","docId":"sample"}}`),
		"/registration/v2/*":            fixed(`{"status":"SUCCESS"}`),
	} {
		pattern, err := route.Parse(text)
		if err != nil {
			panic(err)
		}
		table.Add(pattern, output)
	}
	return table
}()
