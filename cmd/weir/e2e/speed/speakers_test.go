//go:build bench

package speed_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/proto"
)

const track = "/track/v1/trackingnumbers"

func tokenOf(project int) string { return fmt.Sprintf("token-of-the-project-%07d", project) }

// template is project 0's request, whose token's digits are rewritten for the others.
type template []byte

func (t template) appendFor(out []byte, project, tokenEnd int) []byte {
	out = append(out, t...)
	for at := len(out) - len(t) + tokenEnd - 1; project > 0; at, project = at-1, project/10 {
		out[at] = byte('0' + project%10)
	}
	return out
}

func (t template) tokenEnd() int { return bytes.Index(t, []byte(tokenOf(0))) + len(tokenOf(0)) }

var (
	checkRequest = template("GET /check HTTP/1.1\r\nHost: weir\r\nX-Forwarded-Method: POST\r\nX-Forwarded-Uri: " + track +
		"\r\nX-Forwarded-For: 192.0.2.1\r\nAuthorization: Bearer " + tokenOf(0) + "\r\n\r\n")
	apiRequest = template("GET " + track + " HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer " + tokenOf(0) + "\r\n\r\n")
)

// http1 takes replies that state their length.
type http1 struct {
	request         template
	tokenEnd, heard int
}

func (t template) http1() speaker { return &http1{request: t, tokenEnd: t.tokenEnd()} }

func (h *http1) greet() []byte { return nil }

func (h *http1) ask(out []byte, project int) []byte {
	return h.request.appendFor(out, project, h.tokenEnd)
}

func (h *http1) hear(in, out []byte, answered func(stream, status int)) (rest, owed []byte) {
	head, body, isWhole := bytes.Cut(in, []byte("\r\n\r\n"))
	if !isWhole {
		return in, out
	}
	_, value, _ := bytes.Cut(head, []byte("ength: ")) // of Content-Length, in either letter case
	value, _, _ = bytes.Cut(value, []byte("\r"))
	length, _ := strconv.Atoi(string(value))
	if len(body) < length {
		return in, out
	}
	status, _ := strconv.Atoi(string(head[9:12]))
	answered(h.heard, status)
	h.heard++
	return body[length:], out
}

// envoy calls ext_authz over HTTP/2. It reports 200 for an OK status, and otherwise 403.
type envoy struct {
	message         template
	tokenEnd, asked int
	block           bytes.Buffer
	encoder         *hpack.Encoder
}

func newEnvoy() speaker {
	source := &core.Address{Address: &core.Address_SocketAddress{SocketAddress: &core.SocketAddress{Address: "192.0.2.1"}}}
	message, _ := proto.Marshal(&auth.CheckRequest{Attributes: &auth.AttributeContext{
		Source: &auth.AttributeContext_Peer{Address: source},
		Request: &auth.AttributeContext_Request{Http: &auth.AttributeContext_HttpRequest{
			Method: "POST", Path: track, Host: "api",
			Headers: map[string]string{":authority": "api", ":method": "POST", ":path": track, "authorization": "Bearer " + tokenOf(0)},
		}},
	}})
	e := &envoy{message: append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)}
	e.tokenEnd, e.encoder = e.message.tokenEnd(), hpack.NewEncoder(&e.block)
	return e
}

const frameHead = 9

func appendFrameHead(out []byte, length int, kind http2.FrameType, flags http2.Flags, stream int) []byte {
	out = append(binary.BigEndian.AppendUint32(out, uint32(length)<<8|uint32(kind)), byte(flags))
	return binary.BigEndian.AppendUint32(out, uint32(stream))
}

var callHeaders = strings.Fields(":method POST :scheme http :authority weir :path " + auth.Authorization_Check_FullMethodName +
	" te trailers content-type application/grpc grpc-timeout 60S")

// greet gives the server a window that a run does not use up.
func (e *envoy) greet() []byte {
	out := appendFrameHead([]byte(http2.ClientPreface), 0, http2.FrameSettings, 0, 0)
	return binary.BigEndian.AppendUint32(appendFrameHead(out, 4, http2.FrameWindowUpdate, 0, 0), 1<<30)
}

func (e *envoy) ask(out []byte, project int) []byte {
	e.block.Reset()
	for i := 0; i < len(callHeaders); i += 2 {
		_ = e.encoder.WriteField(hpack.HeaderField{Name: callHeaders[i], Value: callHeaders[i+1]})
	}
	stream := 2*e.asked + 1
	e.asked++
	out = append(appendFrameHead(out, e.block.Len(), http2.FrameHeaders, http2.FlagHeadersEndHeaders, stream), e.block.Bytes()...)
	return e.message.appendFor(appendFrameHead(out, len(e.message), http2.FrameData, http2.FlagDataEndStream, stream), project, e.tokenEnd)
}

// okStatus is how a CheckResponse begins whose status has no field set, and so is OK.
var okStatus = []byte{0x0a, 0x00}

func (e *envoy) hear(in, out []byte, answered func(stream, status int)) (rest, owed []byte) {
	for len(in) >= frameHead {
		end := frameHead + int(binary.BigEndian.Uint32(in)>>8)
		if len(in) < end {
			break
		}
		switch kind, payload := http2.FrameType(in[3]), in[frameHead:end]; {
		case kind == http2.FrameSettings && in[4] == 0:
			out = appendFrameHead(out, 0, kind, http2.FlagSettingsAck, 0)
		case kind == http2.FrameData && bytes.HasPrefix(payload[5:], okStatus):
			answered(int(binary.BigEndian.Uint32(in[5:])/2), 200)
		case kind == http2.FrameData:
			answered(int(binary.BigEndian.Uint32(in[5:])/2), 403)
		}
		in = in[end:]
	}
	return in, out
}
