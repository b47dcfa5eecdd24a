//go:build interop

package operate_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"weir/cmd/weir/weirtest"
)

var screenshots = flag.String("screenshots", "", "A folder for screenshots of the dashboard.")

// browser is a tab of headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu      sync.Mutex
	console []string
}

func newBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WSURLReadTimeout(weirtest.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := &browser{t: t, ctx: ctx}
	b.do(chromedp.EmulateViewport(1360, 920))
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			b.mu.Lock()
			b.console = append(b.console, message.String())
			b.mu.Unlock()
		}
	}()
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b *browser, script string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	check(b.t, err)
	return result
}

// texts gives the text of each visible match.
func (b *browser) texts(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent)", selector))
}

func (b *browser) await(selector, text string) {
	b.t.Helper()
	weirtest.Eventually(b.t, fmt.Sprintf("%s shows %q", selector, text), func() bool {
		time.Sleep(50 * time.Millisecond)
		return strings.Contains(strings.Join(b.texts(selector), "\n"), text)
	})
}

// expectCleanPage fails on an exception, a breach of the content policy, a failed load, or a page wider than its window.
func (b *browser) expectCleanPage() {
	b.t.Helper()
	expect(b.t, "the page overflows", evaluate[bool](b, "document.documentElement.scrollWidth > innerWidth"), false)
	expect(b.t, "outside loads", evaluate[[]string](b,
		`performance.getEntriesByType("resource").map(e => e.name).filter(name => !name.startsWith(location.origin))`), []string{})
	b.mu.Lock()
	defer b.mu.Unlock()
	expect(b.t, "the console", b.console, nil)
}

func (b *browser) prefer(scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	check(b.t, err)
}

func (b *browser) screenshot(name string) {
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		check(b.t, err)
		check(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}
