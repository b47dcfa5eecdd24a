package sample_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"weir/userspace/sample"
)

// ask takes headers as names and values in turn.
func ask(t *testing.T, api http.Handler, method, target, body string, wantStatus int, header ...string) gjson.Result {
	t.Helper()
	request, reply := httptest.NewRequest(method, target, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	api.ServeHTTP(reply, request)
	if reply.Code != wantStatus || !gjson.Valid(reply.Body.String()) {
		t.Fatalf("%s %s: %d %s", method, target, reply.Code, reply.Body)
	}
	return gjson.Parse(reply.Body.String())
}

func TestFedExGivesAFreshTokenForAnyCredentials(t *testing.T) {
	api := sample.NewFedEx()
	form := []string{"Content-Type", "application/x-www-form-urlencoded"}
	byForm := ask(t, api, "POST", "/oauth/token", "grant_type=client_credentials&client_id=a&client_secret=b", 200, form...)
	byBasic := ask(t, api, "POST", "//OAuth/token/", "", 200, "Authorization", "Basic YTpi")
	if token := byForm.Get("access_token").Str; len(token) < 20 || token == byBasic.Get("access_token").Str ||
		byForm.Get("[token_type,expires_in,scope]").Raw != `["bearer",3600,"CXS"]` {
		t.Errorf("tokens: %s and %s", byForm, byBasic)
	}
	ask(t, api, "POST", "/oauth/token", "grant_type=client_credentials", 400, form...)
	ask(t, api, "GET", "/oauth/token", "", 405)
	ask(t, api, "GET", "/health", "", 200)
	if api.TokenRequests() != 4 || api.Served() != 0 {
		t.Errorf("counted %d token requests and %d others", api.TokenRequests(), api.Served())
	}
}

func TestFedExAnswersAndCountsItsRoutes(t *testing.T) {
	api := sample.NewFedEx()
	paths := strings.Fields(`/track/v1/tcn /address/v1/addresses/resolve /rate/v1/rates/quotes /rate/v1/freight/rates/quotes
		/ship/v1/shipments /pickup/v1/pickups/cancel /location/v1/locations /availability/v1/transittimes
		/country/v1/postal/validate /globaltrade/v1/x /documents/v1/x /registration/v2/x`)
	for _, path := range paths {
		reply := ask(t, api, "POST", path, "{}", 200, "X-Customer-Transaction-Id", `a"b`)
		if !reply.Get("output").IsObject() || reply.Get("transactionId").Str == "" || reply.Get("customerTransactionId").Str != `a"b` {
			t.Errorf("%s: %s", path, reply)
		}
	}
	tracked := ask(t, api, "POST", "/track/v1/trackingnumbers", `{"trackingInfo":[{"trackingNumberInfo":{"trackingNumber":"42"}}]}`, 200)
	if tracked.Get("output.completeTrackResults.0.trackingNumber").Str != "42" {
		t.Errorf("tracking: %s", tracked)
	}
	ask(t, api, "POST", "/nothing", "", 404)
	ask(t, api, "POST", paths[0], strings.Repeat(" ", 1<<20+1), 400)
	if want := int64(len(paths) + 3); api.Served() != want {
		t.Errorf("served %d, want %d", api.Served(), want)
	}
	if api.Reset(); api.Served() != 0 {
		t.Error("Reset left a count")
	}
}
