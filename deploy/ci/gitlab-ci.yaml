# Previews each merge request, and keeps one comment on it up to date. Include this file in
# .gitlab-ci.yml, and set the values in capitals. docs/guides/previews.md says what it exposes.

.trimtab-preview:
  rules:
    # A fork's code must not run with these credentials.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  # A newer push replaces a preview that is still going.
  interruptible: true

trimtab-plan:
  extends: .trimtab-preview
  # It needs trimtab, git and tofu or terraform.
  image: {name: "REGISTRY/trimtab-ci:0.1.0", entrypoint: [""]}
  timeout: 1h
  # Scope the variables VAULT_ROLE_ID and VAULT_SECRET_ID to this environment.
  environment: {name: preview, action: verify}
  id_tokens:
    AWS_TOKEN: {aud: sts.amazonaws.com}
  variables:
    TRIMTAB_STORE: dynamodb://TABLE
    TRIMTAB_SECRETS: vault://MOUNT
    TRIMTAB_ALLOW_COMMANDS: "true"
    VAULT_ADDR: https://VAULT_HOST
    AWS_ROLE_ARN: PREVIEW_ROLE_ARN
    AWS_REGION: REGION
    SOURCE: FOLDER_OF_DECLARATIONS
  script:
    - |
      AWS_WEB_IDENTITY_TOKEN_FILE=$(mktemp)
      export AWS_WEB_IDENTITY_TOKEN_FILE
      printf %s "$AWS_TOKEN" >"$AWS_WEB_IDENTITY_TOKEN_FILE"
      trimtab plan "$SOURCE" --run -o markdown >preview.md
  artifacts: {when: always, paths: [preview.md], expire_in: 1 day}

# A job of its own, so that the branch's modules never run beside a token that can write.
trimtab-comment:
  extends: .trimtab-preview
  needs: [trimtab-plan]
  when: always
  image: alpine:3
  timeout: 5m
  # Scope the variable TRIMTAB_COMMENT_TOKEN to this environment. It is a project access token with
  # the role Reporter and the scope `api`, since a job's own token cannot write comments.
  environment: {name: preview-comment, action: verify}
  variables:
    GIT_STRATEGY: none
    # Give each source's jobs a mark of their own.
    MARK: <!-- trimtab preview -->
  before_script:
    - apk add --no-cache curl jq
  script:
    - |
      [ -s preview.md ] || echo "### trimtab: the preview failed, and the job's log says why" >preview.md
      printf '%s\n%s\n\nFor commit %s.\n' "$MARK" "$(cat preview.md)" "$CI_COMMIT_SHA" | jq -Rs '{body: .}' >comment.json
      notes=$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes
      api() { curl -sS --fail-with-body --max-time 60 -H "PRIVATE-TOKEN: $TRIMTAB_COMMENT_TOKEN" -H 'Content-Type: application/json' "$@"; }
      api "$CI_API_V4_URL/user" >user.json
      for page in $(seq 30); do
        api "$notes?sort=asc&per_page=100&page=$page" >page.json
        id=$(jq --slurpfile me user.json 'map(select(.author.id == $me[0].id and (.body | startswith(env.MARK))))[0].id // empty' page.json)
        if [ -n "$id" ] || [ "$(jq length page.json)" -lt 100 ]; then break; fi
      done
      if [ -n "$id" ]; then
        api -X PUT -d @comment.json "$notes/$id" >/dev/null
      else
        api -d @comment.json "$notes" >/dev/null
      fi
