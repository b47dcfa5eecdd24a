package check

import (
	"context"
	"io"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/net/http/httpguts"

	"weir/userspace/fields"
)

// Read answers plain checks by itself, in two system calls each, until something else arrives. It hands that, and the
// rest of the connection, to fasthttp. Nearly every front proxy sends only plain ones.
func (c *connection) Read(into []byte) (int, error) {
	socket, isSocket := c.Conn.Conn.(syscall.Conn)
	if c.isParsed || !isSocket {
		return c.Conn.Read(into)
	}
	c.isParsed = true
	return c.servePlain(socket, into)
}

func (c *connection) servePlain(socket syscall.Conn, into []byte) (n int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	defer context.AfterFunc(c.server.calling, func() { _ = c.SetReadDeadline(time.Now()) })()
	// Within this one call the poller misses no arrival, so after a short read it can be awaited at once. Read would
	// first ask the empty socket again.
	err = raw.Read(func(fd uintptr) (isDone bool) {
		var errno syscall.Errno
		if n, errno = transfer(syscall.SYS_RECVFROM, fd, into, 0); errno == syscall.EAGAIN {
			return false
		}
		path, isPlain := c.readPlain(view(into[:n]))
		if !isPlain || n == len(into) {
			return true
		}
		n = 0
		isLast := c.server.answer(c, path)
		return c.sendPlain(fd, isLast) != nil || isLast
	})
	if err != nil || n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

// transfer reads or writes a socket that never blocks, so the scheduler need not be told.
func transfer(call, fd uintptr, data []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), flags, 0, 0)
	return max(int(n), 0), errno
}

// readPlain takes text if it is exactly one well-formed HTTP/1.1 check, with no line that bears on its framing.
func (c *call) readPlain(text string) (path string, isPlain bool) {
	line, text := cutLine(text)
	switch line {
	case "GET /check HTTP/1.1":
		path = "/check"
	case "GET /check/nginx HTTP/1.1":
		path = "/check/nginx"
	default:
		return "", false
	}
	c.begin()
	hosts := 0
	for text != "\r\n" {
		line, text = cutLine(text)
		name, value, hasColon := strings.Cut(line, ":")
		if !hasColon || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || isFraming(name) {
			return "", false
		}
		if fields.Same(name, "Host") {
			hosts++
		}
		c.add(name, textproto.TrimString(value))
	}
	return path, hosts == 1
}

// cutLine returns an empty line unless text has one that ends in CRLF.
func cutLine(text string) (line, rest string) {
	end := strings.IndexByte(text, '\n')
	if end < 1 || text[end-1] != '\r' {
		return "", ""
	}
	return text[:end-1], text[end+1:]
}

func isFraming(name string) bool {
	return fields.Same(name, "Content-Length") || fields.Same(name, "Transfer-Encoding") || fields.Same(name, "Connection") ||
		fields.Same(name, "Expect") || fields.Same(name, "Trailer")
}

// sendPlain need not escape the fields: the gate makes none with a control character.
func (c *connection) sendPlain(fd uintptr, isLast bool) error {
	reply := &c.ruling.Reply
	out := strconv.AppendInt(append(c.out[:0], "HTTP/1.1 "...), int64(reply.Status), 10)
	out = append(append(out, ' '), http.StatusText(reply.Status)...)
	out = strconv.AppendInt(append(out, "\r\nContent-Length: "...), int64(len(reply.Body)), 10)
	for _, field := range reply.Fields {
		out = append(append(append(append(out, "\r\n"...), field.Name...), ": "...), field.Value...)
	}
	if isLast {
		out = append(out, "\r\nConnection: close"...)
	}
	c.out = append(append(out, "\r\n\r\n"...), reply.Body...)
	if sent, _ := transfer(syscall.SYS_SENDTO, fd, c.out, syscall.MSG_NOSIGNAL); sent < len(c.out) {
		_, err := c.Write(c.out[sent:]) // which waits for room, or meets the error again
		return err
	}
	return nil
}
