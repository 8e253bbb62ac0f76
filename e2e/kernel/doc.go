// Package kernel runs tests on Debian's cloud kernels, in virtual machines that have
// cgroup v2 and no network device. Run it with `make kernels`.
//
// qemu boots 6.1 and 6.12 with software emulation. A test that fails or skips in a guest, a kernel panic and a hang
// each fail the test here, which prints the guest's console. The kernels are unpacked in .tools/kernel; remove that
// folder to get newer builds. To run some of a guest's tests, on one kernel:
//
//	go test -tags e2e -v ./e2e/kernel -run 'TestMemoryLimit/6.12' -guest.run Resize
package kernel
