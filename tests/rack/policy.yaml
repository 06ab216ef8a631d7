# As quick as powerhand allows, with daily limits that hours of strikes do not reach. The storm limit is the default.
apiVersion: powerhand.io/v1alpha1
kind: PowerPolicy
metadata:
  name: rack
spec:
  selector: {}
  mode: Automatic
  repair:
    silentFor: 20s
    conditions:
      - {type: Ready, status: Unknown, for: 30s}
      - {type: Ready, status: "False", for: 5m}
    whenFoundOff: PowerOn
    perDay: 100
    stableFor: 10s
    backoff: {initial: 1s, max: 10s}
  limits:
    hostsPerDay: 100%
