package envoy

import (
	"strings"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	kind "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"

	"weir/userspace/fields"
)

const orgField, projectField = "X-Weir-Org", "X-Weir-Project"

var admitted, denied = &status.Status{Code: int32(codes.OK)}, &status.Status{Code: int32(codes.PermissionDenied)}

func (c *call) admission() *auth.CheckResponse {
	ok, decision := &auth.OkHttpResponse{ResponseHeadersToAdd: c.replyFields(core.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD)}, &c.ruling.Decision
	if decision.HasTenant() {
		ok.Headers = []*core.HeaderValueOption{
			option(orgField, decision.Tenant.Org.String(), core.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD),
			option(projectField, decision.Tenant.Project.String(), core.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD),
		}
	}
	// Envoy removes headers after it has set them, so those just set must not be named.
	for _, line := range c.header.Lines {
		isSet := decision.HasTenant() && (fields.Same(line.Name, orgField) || fields.Same(line.Name, projectField))
		if isWeirs(line.Name) && !isSet {
			ok.HeadersToRemove = append(ok.HeadersToRemove, line.Name)
		}
	}
	return &auth.CheckResponse{Status: admitted, HttpResponse: &auth.CheckResponse_OkResponse{OkResponse: ok}}
}

// isWeirs also takes underscores for hyphens, as servers in the CGI tradition do.
func isWeirs(name string) bool {
	const prefix = "x-weir-"
	return len(name) >= len(prefix) && strings.EqualFold(strings.ReplaceAll(name[:len(prefix)], "_", "-"), prefix)
}

func (c *call) refusal() *auth.CheckResponse {
	reply := &c.ruling.Reply
	return &auth.CheckResponse{Status: denied, HttpResponse: &auth.CheckResponse_DeniedResponse{DeniedResponse: &auth.DeniedHttpResponse{
		Status:  &kind.HttpStatus{Code: kind.StatusCode(reply.Status)},
		Headers: c.replyFields(core.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD),
		Body:    string(reply.Body),
	}}}
}

func (c *call) replyFields(action core.HeaderValueOption_HeaderAppendAction) []*core.HeaderValueOption {
	options := make([]*core.HeaderValueOption, len(c.ruling.Reply.Fields))
	for i, field := range c.ruling.Reply.Fields {
		options[i] = option(field.Name, string(field.Value), action)
	}
	return options
}

// option mends a value that the client chose, since a reply with broken UTF-8 could not be sent.
func option(name, value string, action core.HeaderValueOption_HeaderAppendAction) *core.HeaderValueOption {
	return &core.HeaderValueOption{Header: &core.HeaderValue{Key: name, Value: strings.ToValidUTF8(value, "!")}, AppendAction: action}
}
