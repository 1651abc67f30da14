"""What a repository deploys: its plain files, Kustomize folders and Helm charts."""
