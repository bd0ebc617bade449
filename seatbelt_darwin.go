// macOS: there is no Seatbelt enforcer yet, so kule refuses to run commands there.

package main

import (
	"errors"
	"syscall"
)

const (
	bestIsolation   = seatbeltIsolation
	descriptorsDir  = "/dev/fd"
	tracesOnRequest = false
)

var errNoSeatbelt = errors.New("this kule cannot run commands on macOS")

var systemFolders, systemDevices []string

type (
	platformRun struct{}
	walls       struct{}
)

func (r *run) checkPlatform() error                 { return errNoSeatbelt }
func (r *run) weaken(cause error) error             { return cause }
func (r *run) startNetwork() error                  { return nil }
func (r *run) poll()                                {}
func (r *run) findServers()                         {}
func (r *run) watch(int)                            {}
func (s *survey) addPlatform(*plan)                 {}
func (socketKind) open() (int, error)               { return -1, errNoSeatbelt }
func (*walls) build(*plan) error                    { return errNoSeatbelt }
func (*walls) confine(*plan) ([]string, int, error) { return nil, -1, errNoSeatbelt }
func (*walls) started(int)                          {}
func (*walls) signalAll(int, syscall.Signal)        {}
func (*walls) endAll(int)                           {}
func openPty() (int, int, error)                    { return -1, -1, errNoSeatbelt }

func probeIsolation(*home) (isolationReport, error) { return isolationReport{}, errNoSeatbelt }

func prepareWalls(isolation, networkMode) (*walls, []int, error) { return nil, nil, errNoSeatbelt }

func supervisorProcess(isolation, networkMode) (string, *syscall.SysProcAttr) { return "", nil }
