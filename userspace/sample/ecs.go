package sample

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"weir/userspace/runtask"
	"weir/userspace/sigv4"
)

const amzJSON = "application/x-amz-json-1.1"

// Launches counts the RunTask calls that succeeded, and their tasks by where they run.
type Launches struct{ Calls, OnDemand, Spot, Other int64 }

// Tasks returns the number of tasks of every kind.
func (l Launches) Tasks() int64 { return l.OnDemand + l.Spot + l.Other }

// ECS is a stand-in control plane with one account, in which every cluster exists and tasks run until they are stopped.
// It answers RunTask, ListTasks, DescribeTasks, StopTask, ListClusters and DescribeClusters, and any other action with {}.
type ECS struct {
	verifier *sigv4.Verifier
	served   atomic.Int64

	mu       sync.Mutex
	launched Launches
	tasks    []*task // the latest keptTasks, oldest first
}

// NewECS returns a control plane that refuses what verifier refuses. With nil it takes any credentials, or none.
func NewECS(verifier *sigv4.Verifier) *ECS { return &ECS{verifier: verifier} }

// Served returns how many requests arrived, other than those for /health.
func (e *ECS) Served() int64 { return e.served.Load() }

// Launched returns the counts since the last Reset.
func (e *ECS) Launched() Launches {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.launched
}

// Reset forgets all tasks and counts.
func (e *ECS) Reset() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.launched, e.tasks = Launches{}, nil
	e.served.Store(0)
}

// An exception is an error in ECS's shape.
type exception struct {
	Type    string `json:"__type"`
	Message string `json:"message"`
}

func invalidParameter(message string) *exception {
	return &exception{"InvalidParameterException", message}
}

func (e *ECS) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/health" {
		writeJSON(w, http.StatusOK, "application/json", object{"status": "ok"})
		return
	}
	e.served.Add(1)
	w.Header().Set("X-Amzn-Requestid", uuid.NewString())
	if reply, refused := e.answer(w, r); refused != nil {
		writeJSON(w, http.StatusBadRequest, amzJSON, refused)
	} else {
		writeJSON(w, http.StatusOK, amzJSON, reply)
	}
}

func (e *ECS) answer(w http.ResponseWriter, r *http.Request) (object, *exception) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, runtask.MaxBody))
	if err != nil {
		return nil, invalidParameter("The body is cut short or larger than 1 MiB.")
	}
	region, refused := e.authenticate(r, body)
	if refused != nil {
		return nil, refused
	}
	action := runtask.Action(r.Header.Get("X-Amz-Target"))
	if r.Method != http.MethodPost || action == "" {
		return nil, &exception{"UnknownOperationException", "Send a POST with an X-Amz-Target header."}
	}
	if runtask.IsRunTask(action) {
		action = "RunTask"
	}
	act := actions[action]
	if act == nil {
		return object{}, nil
	}
	c := call{region: region, body: body}
	if err := json.Unmarshal(body, &c); err != nil {
		return nil, invalidParameter("The body is not a JSON object with members of the right types.")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return act(e, c)
}

func (e *ECS) authenticate(r *http.Request, body []byte) (region string, refused *exception) {
	if e.verifier == nil {
		signer, _ := sigv4.Claimed(r.Header.Get("Authorization"))
		return cmp.Or(signer.Region, "us-east-1"), nil
	}
	signer, err := e.verifier.Verify(sigv4.Request{
		Method: r.Method, Target: r.URL.RequestURI(), Host: r.Host, Header: r.Header.Values, Body: body,
	}, time.Now())
	switch {
	case err == nil:
		return signer.Region, nil
	case errors.Is(err, sigv4.ErrMissing):
		return "", &exception{"MissingAuthenticationTokenException", err.Error()}
	case errors.Is(err, sigv4.ErrUnknownKey):
		return "", &exception{"UnrecognizedClientException", err.Error()}
	}
	return "", &exception{"InvalidSignatureException", err.Error()}
}
