package harness

// Script runs a guide's commands in a folder, and returns their standard output. The first that fails ends the test.
func (c *Cluster) Script(folder, commands string) string {
	c.t.Helper()
	return c.output("", "bash", "-euo", "pipefail", "-c", "cd \"$0\"\n"+commands, folder)
}
