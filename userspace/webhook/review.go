package webhook

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"weir/userspace/engine"
	"weir/userspace/gate"
)

const (
	reviewVersion = "admission.k8s.io/v1"
	reviewKind    = "AdmissionReview"

	fargateScheduler = "fargate-scheduler"
	fargateLabel     = "eks.amazonaws.com/fargate-profile"
)

// review has the members of an AdmissionReview that weir reads or writes.
type review struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Request    *request  `json:"request,omitempty"`
	Response   *response `json:"response,omitempty"`
}

type request struct {
	UID         string
	Resource    struct{ Group, Resource string }
	SubResource string
	Operation   string
	DryRun      bool
	Object      json.RawMessage
}

type response struct {
	UID     string  `json:"uid"`
	Allowed bool    `json:"allowed"`
	Status  *status `json:"status,omitempty"`
}

type status struct {
	Status  string   `json:"status"`
	Code    int      `json:"code"`
	Reason  string   `json:"reason"`
	Message string   `json:"message"`
	Details *details `json:"details,omitempty"`
}

// details makes the API server send Retry-After, without which client-go does not retry.
type details struct {
	RetryAfterSeconds int64 `json:"retryAfterSeconds"`
}

var errNotReview = errors.New("the body must be an " + reviewVersion + " " + reviewKind + " with a request and its uid")

// parseReview returns a review's uid, and whether admitting it launches a Fargate pod.
func parseReview(body []byte) (uid string, launches bool, err error) {
	var in review
	if json.Unmarshal(body, &in) != nil || in.APIVersion != reviewVersion || in.Kind != reviewKind || in.Request == nil || in.Request.UID == "" {
		return "", false, errNotReview
	}
	r := in.Request
	// Bindings and evictions are creations too, of a pod's subresources.
	if r.Operation != "CREATE" || r.Resource.Group != "" || r.Resource.Resource != "pods" || r.SubResource != "" || r.DryRun {
		return r.UID, false, nil
	}
	var pod *struct {
		Metadata struct{ Labels map[string]string }
		Spec     struct{ SchedulerName string }
	}
	if json.Unmarshal(r.Object, &pod) != nil || pod == nil {
		return "", false, errors.New("the review's request.object is not a pod")
	}
	_, hasProfile := pod.Metadata.Labels[fargateLabel]
	return r.UID, hasProfile || pod.Spec.SchedulerName == fargateScheduler, nil
}

// refusal words a decision for the pod's creator; nil if the pod is admitted.
func refusal(ruling *gate.Ruling) *status {
	decision := &ruling.Decision
	out := &status{Status: "Failure", Code: http.StatusForbidden, Reason: "Forbidden", Message: decision.Reason}
	switch decision.Verdict {
	case engine.Allow:
		return nil
	case engine.Throttle:
		out.Code, out.Reason, out.Details = http.StatusTooManyRequests, "TooManyRequests", &details{decision.RetryAfter()}
		out.Message = cmp.Or(ruling.Rules.Policy.Compiled[decision.Charge.Index].Message,
			fmt.Sprintf("Rate exceeded: %s has no room for this pod in %s.", decision.Limit, ruling.Request.Region))
	case engine.Unavailable:
		out.Code, out.Reason, out.Details = http.StatusServiceUnavailable, "ServiceUnavailable", &details{1}
	}
	return out
}
