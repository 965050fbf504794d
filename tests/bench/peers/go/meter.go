package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	warmUp      = flag.Float64("warm-up", 0, "seconds before the window")
	duration    = flag.Float64("duration", 0, "seconds in the window")
	sampleEvery = flag.Int("sample-every", 1, "one send in this many is timed")
)

type ticket struct {
	index   int
	started time.Time // zero unless sampled
}

// meter hands out sends until the window ends, and counts how they end, as src/contract/meter.rs does.
type meter struct {
	issued, acknowledged, failed atomic.Int64
	ended                        atomic.Bool
	measured                     int64
	wall, cpu                    time.Duration
	lock                         sync.Mutex
	latencies                    []time.Duration
}

func startMeter() *meter {
	m := &meter{}
	go m.watch()
	return m
}

func (m *meter) watch() {
	time.Sleep(time.Duration(*warmUp * 1e9))
	m.lock.Lock()
	m.latencies = m.latencies[:0]
	m.lock.Unlock()
	wall, cpu, before := time.Now(), processCPU(), m.acknowledged.Load()
	time.Sleep(time.Duration(*duration * 1e9))
	m.measured, m.wall, m.cpu = m.acknowledged.Load()-before, time.Since(wall), processCPU()-cpu
	m.ended.Store(true)
}

// tickets yields sends until the window ends.
func (m *meter) tickets(yield func(ticket) bool) {
	for !m.ended.Load() {
		t := ticket{index: int(m.issued.Add(1) - 1)}
		if t.index%*sampleEvery == 0 {
			t.started = time.Now()
		}
		if !yield(t) {
			return
		}
	}
}

func (m *meter) settle(t ticket, messages int, err error) {
	if err != nil {
		if m.failed.Add(int64(messages)) == int64(messages) {
			log.Print("first failure: ", err)
		}
		return
	}
	m.acknowledged.Add(int64(messages))
	if !t.started.IsZero() {
		latency := time.Since(t.started)
		m.lock.Lock()
		m.latencies = append(m.latencies, latency)
		m.lock.Unlock()
	}
}

func (m *meter) report() {
	slices.Sort(m.latencies)
	must(json.NewEncoder(os.Stdout).Encode(map[string]any{
		"acknowledged":   m.acknowledged.Load(),
		"failed":         m.failed.Load(),
		"measured":       m.measured,
		"seconds":        m.wall.Seconds(),
		"cpu_seconds":    m.cpu.Seconds(),
		"p50_us":         m.micros(0.5),
		"p99_us":         m.micros(0.99),
		"p999_us":        m.micros(0.999),
		"peak_rss_bytes": peakRSSBytes(),
	}))
}

func (m *meter) micros(quantile float64) float64 {
	if len(m.latencies) == 0 {
		return 0
	}
	return float64(m.latencies[int(math.Ceil(float64(len(m.latencies))*quantile))-1]) / 1e3
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func peakRSSBytes() int64 {
	var kib int64
	status, err := os.ReadFile("/proc/self/status")
	must(err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &kib)
	must(err)
	return kib * 1024
}
