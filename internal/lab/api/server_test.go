package api

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
)

func TestTheOfficialSDKReadsAnAnswerBothWays(t *testing.T) {
	s := Start(t)
	s.Rest.Blocks = append(Usual(), Bash(`echo "ü"`))
	client := anthropic.NewMessageService(option.WithBaseURL(s.URL), option.WithAPIKey("made-up"))
	params := anthropic.MessageNewParams{Model: "model", MaxTokens: 64}
	whole, err := client.New(t.Context(), params)
	if err != nil {
		t.Fatal(err)
	}
	var streamed anthropic.Message
	stream := client.NewStreaming(t.Context(), params)
	for stream.Next() {
		err = errors.Join(err, streamed.Accumulate(stream.Current()))
	}
	if err = errors.Join(err, stream.Err()); err != nil {
		t.Fatal(err)
	}
	for _, m := range []*anthropic.Message{whole, &streamed} {
		if c := m.Content; len(c) != 3 || c[0].Thinking != UsualThinking || c[1].Text != UsualText ||
			string(c[2].Input) != s.Rest.Blocks[2].Text || m.StopReason != anthropic.StopReasonToolUse {
			t.Errorf("got %s", m.RawJSON())
		}
	}
}

func askForStream(s *Server, header http.Header) (string, error) {
	req, err := http.NewRequest(http.MethodPost, s.URL+"/v1/messages", strings.NewReader(`{"stream":true}`))
	if err != nil {
		return "", err
	}
	req.Header, req.Close = header, true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestAFaultComesAtItsStage(t *testing.T) {
	for stage, last := range map[Stage]string{
		MessageStart: `"message_start"`, MidThinking: `"thinking_delta"`, ThinkingComplete: `"content_block_stop","index":0`,
		MidText: `"text_delta"`, TextComplete: `"content_block_stop","index":1`, MidTool: `"input_json_delta"`,
		ToolComplete: `"content_block_stop","index":2`, MessageDelta: `"message_delta"`, MessageStop: `"message_stop"`,
	} {
		body, err := askForStream(Start(t, Step{Blocks: append(Usual(), Bash("true")), At: stage, Fault: CleanEnd}), http.Header{})
		if events := strings.Split(strings.TrimSpace(body), "\n\n"); err != nil || !strings.Contains(events[len(events)-1], last) {
			t.Errorf("%s ends with %s (%v)", stage, events[len(events)-1], err)
		}
	}
}

func TestResetAndFINDiffer(t *testing.T) {
	s := Start(t, Step{At: MidText, Fault: Reset}, Step{At: MidText, Fault: FIN})
	for _, want := range []error{syscall.ECONNRESET, io.ErrUnexpectedEOF} {
		if _, err := askForStream(s, http.Header{}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestATitleUsesNoStep(t *testing.T) {
	s := Start(t, Status(529))
	title, _ := askForStream(s, http.Header{"X-Claude-Code-Session-Id": {"1"}, "X-App": {"cli"}})
	main, _ := askForStream(s, http.Header{})
	if !strings.Contains(title, "message_stop") || !strings.Contains(main, "overloaded_error") || len(s.Log()) != 2 || len(s.Requests()) != 1 {
		t.Errorf("got %s\nand %s", title, main)
	}
}
