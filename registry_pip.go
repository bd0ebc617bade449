// pip's indexes. pip asks them all for every name, and passes over one that fails.

package main

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

// pipSettings gives pip's answer, or where no pip on PATH gave one, what a virtual environment's would find.
func pipSettings(answer map[string]string) map[string]string {
	if answer != nil {
		return answer
	}
	settings := readPipIndexes(os.Getenv("HOME"), ".pip/pip.conf .config/pip/pip.conf Library/Application?Support/pip/pip.conf")
	for key, value := range settings {
		settings[key] = cmp.Or(os.Getenv(pipVariable(key)), value)
	}
	return settings
}

func pipVariable(key string) string {
	return "PIP_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}

func readPipIndexes(dir, globs string) map[string]string {
	settings := map[string]string{"index-url": ""}
	extra := addressesIn(dir, globs, "extra-index-url")
	for _, address := range addressesIn(dir, globs, "index-url") {
		if !slices.Contains(extra, address) {
			settings["index-url"] = address
		}
	}
	settings["extra-index-url"] = strings.Join(extra, " ")
	return settings
}

func (r *registries) addPip(settings map[string]string) {
	addresses := strings.Fields(settings["index-url"] + " " + settings["extra-index-url"])
	for _, address := range addresses {
		r.allow(address)
	}
	r.addIndexes(addresses)
	for _, key := range []string{"index-url", "extra-index-url", "trusted-host"} {
		r.setPipVariable(key, settings[key], false)
	}
	r.addCAFile(settings["cert"])
}

// addVenvSettings puts the indexes of the project's virtual environment in the variables, which would override them.
func (r *registries) addVenvSettings(folder string) (addresses []string) {
	settings := readPipIndexes(folder, "venv/pip.conf .venv/pip.conf")
	for _, key := range []string{"index-url", "extra-index-url"} {
		if os.Getenv(pipVariable(key)) == "" {
			r.setPipVariable(key, settings[key], true)
			addresses = append(addresses, strings.Fields(settings[key])...)
		}
	}
	return addresses
}

// setPipVariable leaves an open network only the index that needs a password, so that the install fails.
func (r *registries) setPipVariable(key, value string, fromProject bool) {
	r.setenv(pipVariable(key), r.withPlaceholders(value, fromProject))
	for address := range strings.FieldsSeq(value) {
		if bare := withoutCredentials(address); bare != address {
			r.openEnv = append(r.openEnv, "PIP_INDEX_URL="+bare, "PIP_EXTRA_INDEX_URL="+bare)
		}
	}
}

func (r *registries) addIndexes(addresses []string) {
	for _, address := range addresses {
		r.indexes = append(r.indexes, withoutCredentials(address))
	}
}
