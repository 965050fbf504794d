// Command go-peer is rocketmq-client-go as a contender; src/contract describes the options and the result.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

var (
	nameServer = flag.String("name-server", "", "host:port")
	scriptFile = flag.String("script", "", "the messages to send")
	mode       = flag.String("mode", "", "wait, in-flight or batches")
	callers    = flag.Int("callers", 1, "goroutines that send and wait")
	window     = flag.Int("window", 1, "messages in flight")
	batch      = flag.Int("batch", 1, "messages in each batch")
	_          = flag.Int("ordering-keys", 0, "unused: this peer sends plain messages")
	_          = flag.Int("properties", 0, "unused: this peer sends plain messages")
)

type step struct {
	topic string
	body  []byte
}

type peer struct {
	producer rocketmq.Producer
	meter    *meter
	script   []step
}

func main() {
	flag.Parse()
	if *nameServer == "" {
		log.Fatal("--name-server is required")
	}

	rlog.SetLogLevel("fatal")
	client, err := rocketmq.NewProducer(
		producer.WithGroupName("bench"),
		producer.WithNsResolver(primitive.NewPassthroughResolver([]string{*nameServer})),
	)
	must(err)
	must(client.Start())

	p := peer{producer: client, script: loadScript(), meter: startMeter()}
	switch *mode {
	case "wait":
		p.call()
	case "in-flight", "batches":
		p.pipeline()
	default:
		log.Fatalf("this peer has no mode %q", *mode)
	}
	p.meter.report()
}

func (p *peer) call() {
	var running sync.WaitGroup
	for range *callers {
		running.Go(func() {
			for t := range p.meter.tickets {
				result, err := p.producer.SendSync(context.Background(), p.messages(t)...)
				p.meter.settle(t, 1, stored(result, err))
			}
		})
	}
	running.Wait()
}

func (p *peer) pipeline() {
	inFlight := make(chan struct{}, *window / *batch)
	inFlight <- struct{}{}
	for t := range p.meter.tickets {
		done := func(_ context.Context, result *primitive.SendResult, err error) {
			p.meter.settle(t, *batch, stored(result, err))
			<-inFlight
		}
		if err := p.producer.SendAsync(context.Background(), done, p.messages(t)...); err != nil {
			done(context.Background(), nil, err)
		}
		inFlight <- struct{}{}
	}
	for range cap(inFlight) - 1 {
		inFlight <- struct{}{}
	}
}

func (p *peer) messages(t ticket) []*primitive.Message {
	messages := make([]*primitive.Message, *batch)
	for entry := range messages {
		index := t.index**batch + entry
		step := p.script[index%len(p.script)]
		message := primitive.NewMessage(step.topic, step.body)
		message.WithTag("created").WithProperty(primitive.PropertyKeys, strconv.Itoa(1e9+index))
		messages[entry] = message
	}
	return messages
}

func stored(result *primitive.SendResult, err error) error {
	if err == nil && result.Status != primitive.SendOK {
		return fmt.Errorf("send status %d", result.Status)
	}
	return err
}

func loadScript() (script []step) {
	file, err := os.Open(*scriptFile)
	must(err)
	for reader := bufio.NewReader(file); ; {
		var topic, kind string
		var due, length int
		if _, err = fmt.Fscanln(reader, &topic, &kind, &due, &length); err == io.EOF {
			return script
		}
		must(err)
		if kind != "plain" {
			log.Fatalf("this peer sends no %s messages", kind)
		}
		body := make([]byte, length)
		_, err = io.ReadFull(reader, body)
		must(err)
		script = append(script, step{topic, body})
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
