apiVersion: v2
name: keyhaul
description: Keeps a cluster equal to a Git repository whose secrets are encrypted
type: application
version: 0.1.0
appVersion: "0.1.0"
