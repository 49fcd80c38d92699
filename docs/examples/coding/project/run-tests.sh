#!/bin/sh
exec pytest -q --tb=line -p no:cacheprovider "$@"
