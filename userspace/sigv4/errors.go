package sigv4

import "fmt"

// Every error of Verify and Claimed is one of these by errors.Is, and its text is meant for the client.
var (
	ErrMissing    error = &refusal{message: "The request must carry one " + algorithm + " signature, in its Authorization header."}
	ErrUnknownKey error = &refusal{message: "The security token included in the request is invalid."}
	ErrSignature  error = &refusal{message: "The request signature we calculated does not match the signature you provided."}
	ErrSkew       error = &refusal{message: "Signature expired or not yet current."}
)

// A refusal has a kind without starting with the kind's text: SDKs look for AWS's wording in the message.
type refusal struct {
	kind    error
	message string
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.kind }

func badSignature(format string, args ...any) error {
	return &refusal{ErrSignature, fmt.Sprintf(format, args...)}
}
