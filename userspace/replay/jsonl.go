package replay

import (
	"strconv"

	"github.com/tidwall/gjson"

	"weir/userspace/decisionlog"
	"weir/userspace/trace"
)

// AppendAnswer appends a line of JSON with the latest request's verdict, and under "against" the second policy's.
func (r *Replay) AppendAnswer(line []byte, record *trace.Record, withFile bool) []byte {
	line = strconv.AppendInt(append(line, `{"line":`...), record.Line, 10)
	if withFile {
		line = gjson.AppendJSONString(append(line, `,"file":`...), record.File)
	}
	line = decisionlog.AppendVerdict(append(line, ','), &r.Trials[0].Decision, r.Trials[0].Dialect)
	for _, other := range r.Trials[1:] {
		line = append(decisionlog.AppendVerdict(append(line, `,"against":{`...), &other.Decision, other.Dialect), '}')
	}
	return append(line, "}\n"...)
}
