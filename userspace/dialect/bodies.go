package dialect

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"

	"golang.org/x/net/http/httpguts"

	"weir/userspace/engine"
	"weir/userspace/limit"
	"weir/userspace/policy"
)

var problem = speech{
	statuses: plainStatuses,
	throttle: func(of *policy.Limit) string {
		return fmt.Sprintf("The limit %s has no room for this request.", of.Name)
	},
	write: func(reply *Reply, d *Dialect, refusal *Refusal, _ Header) {
		reply.Add("Content-Type", "application/problem+json")
		body, exceeded := reply.Body, refusal.RetryAfter() > 0
		if exceeded {
			body = append(body, `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Quota exceeded"`...)
		} else {
			body = appendJSON(append(body, `{"type":"about:blank","title":`...), http.StatusText(reply.Status))
		}
		body = strconv.AppendInt(append(body, `,"status":`...), int64(reply.Status), 10)
		body = d.appendMessage(append(body, `,"detail":`...), refusal)
		if refusal.Limit != "" {
			body = append(appendJSON(append(body, `,"violated-policies":[`...), refusal.Limit), ']')
		}
		reply.Body = append(body, '}')
	},
}

var fedexCodes = [engine.Verdicts]string{
	engine.Throttle: "TOO.MANY.REQUESTS.ERROR", engine.Penalty: "FORBIDDEN.ERROR", engine.Blocked: "FORBIDDEN.ERROR",
	engine.Invalid: "BAD.REQUEST.ERROR", engine.Unauthenticated: "NOT.AUTHORIZED.ERROR", engine.Unavailable: "SERVICE.UNAVAILABLE.ERROR",
}

const maxEchoedID = 256

var fedex = speech{
	statuses: plainStatuses,
	// FedEx's clients tell the 429s apart by these words, so they are protocol.
	throttle: func(of *policy.Limit) string {
		switch {
		case of.Terms.Shape == limit.Monthly:
			return "Too many requests – Monthly transaction quota exceeded"
		case of.Terms.Shape != limit.Daily:
			return "Too many requests – We have received too many requests in a short duration. Please wait a while to try again"
		case of.Restricted || of.By&limit.ByCapability != 0:
			return "Too many requests – Daily transaction quota exceeded"
		}
		return "Too many requests – Daily transaction quota exceeded. Retry after 12:00AM GMT"
	},
	write: func(reply *Reply, d *Dialect, refusal *Refusal, request Header) {
		reply.Add("Content-Type", "application/json")
		body := append(appendUUID(append(reply.Body, `{"transactionId":"`...)), '"')
		const echoed = "X-Customer-Transaction-Id"
		if ids := request.Values(echoed); len(ids) > 0 && len(ids[0]) <= maxEchoedID && httpguts.ValidHeaderFieldValue(ids[0]) {
			reply.Add(echoed, ids[0])
			body = appendJSON(append(body, `,"customerTransactionId":`...), ids[0])
		}
		code := fedexCodes[refusal.Verdict]
		if refusal.Verdict == engine.Throttle && refusal.Charge != nil {
			code = cmp.Or(d.policy.Compiled[refusal.Charge.Index].Code, code)
		}
		body = appendJSON(append(body, `,"errors":[{"code":`...), code)
		reply.Body = append(d.appendMessage(append(body, `,"message":`...), refusal), "}]}"...)
	},
}

var awsTypes = [engine.Verdicts]string{
	engine.Throttle: "ThrottlingException", engine.Penalty: "AccessDeniedException", engine.Blocked: "AccessDeniedException",
	engine.Invalid: "InvalidParameterException", engine.Unauthenticated: "UnrecognizedClientException", engine.Unavailable: "ServerException",
}

var aws = speech{
	// The SDKs retry a 400 ThrottlingException, and not a bare 429.
	statuses: func() [engine.Verdicts]int {
		statuses := plainStatuses
		statuses[engine.Throttle], statuses[engine.Unauthenticated] = http.StatusBadRequest, http.StatusBadRequest
		return statuses
	}(),
	throttle: func(*policy.Limit) string { return "Rate exceeded." },
	write: func(reply *Reply, d *Dialect, refusal *Refusal, _ Header) {
		reply.Add("Content-Type", "application/x-amz-json-1.1")
		reply.endField("X-Amzn-Requestid", appendUUID(reply.text))
		if refusal.RetryAfter() > 0 && d.policy.Hints {
			reply.addNumber("X-Amz-Retry-After", int64(refusal.Wait+999)/1000)
		}
		kind := awsTypes[refusal.Verdict]
		if refusal.BadSignature {
			kind = "InvalidSignatureException"
		}
		body := appendJSON(append(reply.Body, `{"__type":`...), kind)
		reply.Body = append(d.appendMessage(append(body, `,"message":`...), refusal), '}')
	},
}

// appendJSON appends a JSON string. Most need no escape, and so no allocation.
func appendJSON(body []byte, text string) []byte {
	for _, char := range []byte(text) {
		if char < ' ' || char > '~' || char == '"' || char == '\\' || char == '<' {
			quoted, _ := json.Marshal(text) // a string always encodes
			return append(body, quoted...)
		}
	}
	return append(append(append(body, '"'), text...), '"')
}

// appendUUID appends a version 4 UUID. It only labels a reply, so a flood of refusals need not pay for crypto/rand.
func appendUUID(text []byte) []byte {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	text = hex.AppendEncode(text, id[:4])
	for _, group := range [...][2]int{{4, 6}, {6, 8}, {8, 10}, {10, 16}} {
		text = hex.AppendEncode(append(text, '-'), id[group[0]:group[1]])
	}
	return text
}
