//go:build browser

package web_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"golang.org/x/sync/errgroup"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

type browser struct {
	t   *testing.T
	ctx context.Context
}

// browse starts a Chromium that can reach nothing but loopback.
func browse(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.NoInheritEnv, chromedp.Env("HOME="+t.TempDir(), "PATH=/usr/bin:/bin"),
		chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 5*time.Minute)
	ctx, end := chromedp.NewExecAllocator(ctx, options...)
	ctx, leave := chromedp.NewContext(ctx)
	t.Cleanup(func() { leave(); end(); cancel() })
	b := browser{t, ctx}
	b.do(chromedp.Navigate("about:blank"))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	mt.Must(b.t, chromedp.Do(b.ctx, steps...))
}

func (b browser) eval(script string, args ...any) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(script, args...)+")"))
	mt.Must(b.t, err)
	return text
}

// sees waits until an element shows each of parts.
func (b browser) sees(selector string, parts ...string) {
	b.t.Helper()
	for _, part := range parts {
		mt.Eventually(b.t, selector+" shows "+part, func() bool { return strings.Contains(b.eval("document.querySelector(%q)?.innerText", selector), part) })
	}
}

func (b browser) write(to, text string) {
	b.eval(`document.querySelector("#to").value = ""`)
	b.do(chromedp.SendKeys("#to", to), chromedp.SendKeys("#text", text), chromedp.Click("#send"))
}

// look checks each size and scheme for sideways scrolling, and keeps a picture if SCREENSHOTS names a folder.
func (b browser) look(name string) {
	for _, scheme := range []string{"light", "dark"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
		mt.Must(b.t, err)
		for _, view := range []struct {
			width int64
			tab   string
		}{{390, "people"}, {390, "work"}, {390, "feed"}, {1280, "feed"}} {
			b.do(chromedp.EmulateViewport(view.width, 760))
			b.eval(`document.querySelector("#tabs [data-tab=%s]").click()`, view.tab)
			mt.Equal(b.t, []string{b.eval("document.documentElement.scrollWidth")}, []string{fmt.Sprint(view.width)})
			if dir := os.Getenv("SCREENSHOTS"); dir != "" {
				picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
				mt.Must(b.t, err)
				mt.Must(b.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%s-%d-%s.png", name, scheme, view.width, view.tab)), picture, 0o600))
			}
		}
	}
}

func TestBrowserWatchesAndStepsIn(t *testing.T) {
	m, b := mt.New(t), browse(t)
	claude, codex := m.Start("claude", "--join", "builds"), m.Start("codex", "--join", "builds")
	opencode, tester := m.Start("opencode", "--join", "builds"), m.Start("tester", "--role", "tester")
	m.Run("status", "--as", "gemini")
	claude.Call("mesh_status", client.Args{"status": "working", "activity": "Splitting the parser"}, nil)
	codex.Call("mesh_status", client.Args{"status": "idle"}, nil)
	claude.Ask("tester", "Run the integration tests on the parser branch.")
	tester.Bury()
	claude.Drain()

	dir := t.TempDir()
	mt.Must(t, os.WriteFile(dir+"/claude", []byte(`#!/bin/sh
cat >/dev/null
echo '{"type":"result","subtype":"success","is_error":false,"result":"One finding: the lexer drops a final line that has no line break.","total_cost_usd":0.04,"modelUsage":{"m":{"inputTokens":8200,"outputTokens":310}}}'`), 0o700))
	m.More = []string{"PATH=" + dir + ":/usr/bin:/bin", "HOME=" + dir}
	m.Background("worker", "--role", "reviewer")()

	s := serve(t, m, "--as", "lead")
	b.do(chromedp.Navigate(s.base))
	b.sees("#link", "Open the whole address")
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(s.base+"#"+s.token))
	b.sees("#messages", "Run the integration tests", "kept as a dead letter")

	question := claude.DM("codex", "Is the token schema final? I am about to generate the parser from it.")
	row := fmt.Sprintf("[id='%s']", question)
	b.sees(row, "schema final", "unread")
	codex.Drain()
	// Compared whole, since "unread" holds it too.
	mt.Eventually(t, "the question is shown as read", func() bool { return b.eval("document.querySelector(%q)?.innerText", row+" .tag") == "read" })
	codex.Reply(question, "Yes. Only the comment token changed: it now keeps its leading spaces.")
	b.sees(row, "replied")
	codex.Ask("reviewer", "Review the lexer change in the last commit.")
	b.sees("#cost", "reviewer", "$0.04")
	opencode.Post("builds", "main is green again after the revert.")
	opencode.DM("gemini", "Can you update the grammar page?")
	b.write("#builds", "Freeze at five, please.")
	b.sees("#messages", "Freeze at five")
	claude.Drain()
	b.sees("#agents", "lead", "Splitting the parser", "1 unread")
	b.sees("#requests", "dead letter")
	b.look("page")

	b.do(chromedp.Click(".dead .retry"))
	again := tester.Next()
	mt.Equal(t, []string{again.From, again.Text}, []string{"claude", "Run the integration tests on the parser branch."})
	b.sees("#requests", "claimed by tester")
	b.write("claude", "Hello from the page")
	got := claude.Next()
	mt.Equal(t, []string{got.From, got.Text}, []string{"lead", "Hello from the page"})

	const html = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>`
	claude.Call("mesh_status", client.Args{"activity": html}, nil)
	claude.Ask("tester", html)
	for _, pane := range []string{"#messages", "#agents", "#requests"} {
		b.sees(pane, html)
	}
	mt.Equal(t, []string{b.eval(`document.querySelectorAll("body img, body script").length`), b.eval("document.title")}, []string{"0", "test · meshmail"})
	mt.Equal(t, []string{b.eval(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`)}, []string{"true"})

	b.eval(`document.querySelector(%q).click()`, row+" .end button")
	mt.Eventually(t, "the thread is shown alone", func() bool { return b.eval(`document.querySelectorAll("#messages li").length`) == "2" })
}

func TestBrowserStaysSmallInALargeSpace(t *testing.T) {
	m, b := mt.New(t), browse(t)
	op, name := m.Operator(), func(i int) string { return fmt.Sprint("agent-", i%1000) }
	for i := range 1000 {
		mt.Must(t, op.Provision(t.Context(), name(i), nil, admin.Limits{}))
	}
	send := func(from, to int) {
		var sending errgroup.Group
		sending.SetLimit(32)
		for i := from; i < to; i++ {
			sending.Go(func() error {
				_, err := op.As(name(i/100)).Send(t.Context(), mail.Draft{Kind: message.DM, To: name(i/100 + 1 + i%3), Text: fmt.Sprint("message ", i, ".")})
				return err
			})
		}
		mt.Must(t, sending.Wait())
	}
	send(0, 100_000)
	s := serve(t, m)
	step := func(what string, do func()) {
		began := time.Now()
		do()
		t.Logf("%s: %s", what, time.Since(began).Round(time.Millisecond))
	}
	step("first messages", func() { b.do(chromedp.Navigate(s.base + "#" + s.token)); b.sees("#messages", "message 99999.") })
	step("then the roster", func() { b.sees("#summary", "1,000 agents") })
	step("finding an agent", func() { b.do(chromedp.SendKeys("#find", "t-777")); b.sees("#agents", "agent-777") })
	send(100_000, 103_000)
	step("a live message after a flood", func() { send(103_000, 103_001); b.sees("#messages", "message 103000.") })
	step("an agent's messages", func() { b.do(chromedp.Click("#agents button")); b.sees("#messages", "message 77799.") })
	b.look("large")
	mt.Equal(t, []string{b.eval(`document.querySelectorAll("*").length < 8000`)}, []string{"true"})
}
